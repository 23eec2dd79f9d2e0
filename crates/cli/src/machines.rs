//! `sublet doctor` and `sublet bring-home`.

use serde_json::json;
use sublet_daemon::Machines;

use crate::args;
use crate::failure::Failure;
use crate::output::Output;
use crate::plan::loader;

impl args::Machines {
    fn load(&self) -> Result<Machines, Failure> {
        let (site, tls) = (&self.site, self.certificates.load()?);
        Ok(Machines::of(site.file.clone(), loader(&site.settings), &site.name, tls)?)
    }
}

pub async fn doctor(args: args::Machines, output: Output) -> Result<(), Failure> {
    let examination = args.load()?.examine().await?;
    output.show(&examination, || sublet_report::examination(&args.site.name, &examination))?;
    if examination.passed { Ok(()) } else { Err(Failure::silent(1)) }
}

pub async fn bring_home(args: args::Machines, output: Output) -> Result<(), Failure> {
    let nodes = args.load()?.bring_home().await?;
    output.show(&json!({ "nodes": nodes }), || sublet_report::homecomings(&nodes))?;
    if nodes.iter().all(|node| node.error.is_none()) { Ok(()) } else { Err(Failure::silent(1)) }
}
