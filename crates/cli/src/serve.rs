//! The commands that run daemons, and the one that makes their certificates.

use std::io::IsTerminal;
use std::time::Duration;

use sublet_client::Identity;
use sublet_daemon::{Listener, Network, SiteDaemon, SiteOptions};
use sublet_scenario::Loader;
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{Certs, Daemon, ServeRegistry, ServeSite};
use crate::failure::Failure;
use crate::output::Output;

impl Daemon {
    fn network(&self) -> Result<Network, Failure> {
        let (listen, metrics) = (self.listen.clone(), self.metrics.clone());
        Ok(Network { listen, metrics, tls: self.certificates.load()?, insecure: self.insecure })
    }

    /// Starts logging. The token says when to stop.
    fn prepare(&self) -> Result<CancellationToken, Failure> {
        let filter = match self.log.parse::<LevelFilter>() {
            // The libraries' own detail would drown the daemon's.
            Ok(level) => {
                EnvFilter::try_new(format!("{},sublet={level}", level.min(LevelFilter::WARN))).ok()
            }
            Err(_) => EnvFilter::try_new(&self.log).ok().filter(|_| self.log.contains('=')),
        };
        let filter =
            filter.ok_or_else(|| Failure::input("--log: write error, warn, info or debug"))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        let logs = logs.with_target(false).log_internal_errors(false);
        match self.log_json {
            true => logs.json().flatten_event(true).with_span_list(false).init(),
            false => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        }
        let stop = CancellationToken::new();
        let signalled = crate::first_of(&[SignalKind::interrupt(), SignalKind::terminate()])?;
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move {
            let _until_signalled = guard;
            signalled.await;
        });
        if self.tethered {
            let guard = stop.clone().drop_guard();
            std::thread::spawn(move || {
                let _until_closed = guard;
                _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            });
        }
        Ok(stop)
    }
}

/// The first line of output, which tells a script the port.
fn announce(who: &str, listener: &Listener, output: Output) -> Result<(), Failure> {
    let (listen, metrics) = (listener.address, listener.metrics_address);
    let more =
        metrics.map(|at| format!(", with metrics on http://{at}/metrics")).unwrap_or_default();
    let json = serde_json::json!({ "listen": listen, "metrics": metrics });
    output.show_next(&json, || format!("{who} is listening on {listen}{more}"))
}

pub async fn registry(args: ServeRegistry, output: Output) -> Result<(), Failure> {
    let stop = args.daemon.prepare()?;
    let listener = args.daemon.network()?.bind(&Identity::Registry).await?;
    announce("The registry", &listener, output)?;
    Ok(sublet_daemon::serve_registry(listener, Duration::from_secs_f64(args.lifetime), stop)
        .await?)
}

pub async fn site(args: ServeSite, output: Output) -> Result<(), Failure> {
    let stop = args.daemon.prepare()?;
    let throwaway = (args.daemon.tethered && !args.data.exists()).then(|| args.data.clone());
    let who = format!("The site {}", args.name);
    let options = SiteOptions {
        loader: crate::plan::loader(&args.settings),
        network: args.daemon.network()?,
        file: args.file,
        name: args.name,
        data: args.data,
        advertise: args.advertise,
        registries: args.registries,
        observe_only: args.observe_only,
        testbed: args.testbed,
        speedup: args.speedup,
    };
    let serve = async {
        let daemon = SiteDaemon::start(options, stop).await?;
        announce(&who, &daemon.listener, output)?;
        Ok(daemon.serve().await?)
    };
    let outcome = serve.await;
    throwaway.inspect(|folder| _ = std::fs::remove_dir_all(folder));
    outcome
}

pub fn certs(args: Certs, output: Output) -> Result<(), Failure> {
    let mut identities = args.identities.clone();
    if let Some(file) = args.scenario() {
        identities.push(Identity::Registry);
        for site in Loader::new().for_daemon().load(file)?.sites {
            let name = || site.name.clone();
            identities.extend([Identity::Site(name()), Identity::Operator(Some(name()))]);
            identities.extend([Identity::Manager(name(), None), Identity::Reader(Some(name()))]);
        }
    }
    output.files(sublet_daemon::issue_certificates(&args.out, &identities, &args.hosts, args.days)?)
}
