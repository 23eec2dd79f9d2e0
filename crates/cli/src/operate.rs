//! The commands that work on a running site, or on its data.

use std::fmt::Display;
use std::path::Path;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use sublet_client::{Address, Registry, Site, Tls, v1};
use sublet_proto::message;
use sublet_report::site as report;
use tonic::Streaming;

use crate::args::{Operate, SiteAddress, Target};
use crate::failure::Failure;
use crate::output::{Output, print, warn};

const SITES_ASKED_AT_ONCE: usize = 64;

impl SiteAddress {
    pub async fn connect(&self) -> Result<Site, Failure> {
        let tls = self.certificates.load()?;
        Ok(Site::connect(serving(&self.site, tls.as_ref()).await?, tls.as_ref()).await?)
    }
}

/// Of daemons that stand by for each other, the first to serve. If none does, one that can say why.
pub async fn serving<'a>(
    daemons: &'a [Address],
    tls: Option<&Tls>,
) -> Result<&'a Address, Failure> {
    let mut fallback = daemons.first().ok_or_else(|| Failure::input("name a daemon"))?;
    let ask = async |address| (address, sublet_testbed::daemon_health(address, tls).await);
    let mut answers = stream::iter(daemons.iter().filter(|_| daemons.len() > 1))
        .map(ask)
        .buffer_unordered(daemons.len());
    while let Some((address, health)) = answers.next().await {
        match health {
            Ok(()) => return Ok(address),
            Err(cause) if cause.contains("does not lead") => fallback = address,
            Err(_) => {}
        }
    }
    Ok(fallback)
}

/// Makes one call of a site or a broker.
macro_rules! call {
    ($site:expr, $method:ident, $request:expr) => {
        $site.call(async |mut grpc| grpc.$method($request).await).await?
    };
}

pub(crate) use call;

pub async fn run(command: Operate, output: Output) -> Result<(), Failure> {
    match command {
        Operate::Demand { address, workload, nodes, busy, dry_run } => {
            let busy_nodes = busy.iter().map(|node| node.trim().to_owned()).collect();
            let request = message!(v1::SetDemandRequest { workload, nodes, busy_nodes, dry_run });
            let reply = call!(address.connect().await?, set_demand, request);
            let unknown = |node: &String| {
                format!(
                    "the site has no node {}, so it is not marked busy",
                    sublet_scenario::quote(node)
                )
            };
            warn(&reply.unknown_nodes.iter().map(unknown).collect::<Vec<_>>());
            output.show(&reply, || report::demand(&reply, dry_run))
        }
        Operate::Queue { address, workload, arrivals, waiting, period } => {
            let period = period.unwrap_or_else(|| {
                std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
            });
            let request = message!(v1::ReportQueueRequest {
                workload,
                period: Some(period),
                arrivals: Some(arrivals),
                waiting: Some(waiting)
            });
            let reply = call!(address.connect().await?, report_queue, request);
            output.show(&reply, || report::sized(&reply.workload, reply.status.as_ref()))
        }
        Operate::Step { address, workload, step, times } => {
            let mut request = message!(v1::ReportStepRequest { workload, step: Some(step) });
            for (name, seconds) in times {
                match name.split_once(':') {
                    Some((from, to)) => request.links.push(message!(v1::LinkTime {
                        from: from.into(),
                        to: to.into(),
                        seconds
                    })),
                    None if request.compute_seconds.contains_key(&name) => {
                        return Err(Failure::input(format!(
                            "the task {} has two times; give one",
                            sublet_scenario::quote(&name)
                        )));
                    }
                    None => drop(request.compute_seconds.insert(name, seconds)),
                }
            }
            let reply = call!(address.connect().await?, report_step, request);
            output.show(&reply, || report::sized(&reply.workload, reply.status.as_ref()))
        }
        Operate::Node { address, node, state } => {
            address.connect().await?.set_node_up(&node, state == "up").await?;
            output.show(&json!({ "node": node, "up": state == "up" }), || {
                format!("{node} is {state}.")
            })
        }
        Operate::Status { site, registry, certificates } => {
            status(site, registry, certificates.load()?.as_ref(), output).await
        }
        Operate::Why { address, workload } => {
            let reply = address.connect().await?.why(&workload).await?;
            output.show(&reply, || report::shortage(&reply))
        }
        Operate::Assignments { address, workload, watch } => {
            let site = address.connect().await?;
            let states = site.watch_assignments(workload.as_deref()).await?;
            follow(&site, states, watch, output, |state| report::assignments(&state.assignments))
                .await
        }
        Operate::Leases { address, watch } => {
            let site = address.connect().await?;
            let states = call!(site, watch_leases, v1::WatchLeasesRequest::default());
            follow(&site, states, watch, output, |state| report::leases(&state.leases)).await
        }
        Operate::Accounts { address, csv } => {
            let accounts = address.connect().await?.accounts().await?;
            match csv {
                true => print(&report::node_hours(&accounts).csv().map_err(Failure::failed)?),
                false => output.show(&accounts, || report::accounts(&accounts)),
            }
        }
        Operate::Audit { address, about, limit, before } => {
            let (about, before) = (about.unwrap_or_default(), before.unwrap_or(0));
            let request = message!(v1::ListDecisionsRequest { about, limit, before });
            let reply = call!(address.connect().await?, list_decisions, request);
            output.show(&reply, || report::decisions(&reply.decisions))
        }
        Operate::Drain { target, reason } => {
            drain(target, Some(reason.unwrap_or_default()), output).await
        }
        Operate::Resume(target) => drain(target, None, output).await,
        Operate::Forget { address, peer } => {
            call!(
                address.connect().await?,
                forget_peer,
                message!(v1::ForgetPeerRequest { peer: peer.clone() })
            );
            let words = || {
                format!("{peer} is forgotten. Nodes that it holds come back as its leases run out.")
            };
            output.show(&json!({ "forgotten": peer }), words)
        }
        Operate::Reload(address) => {
            let reply = call!(address.connect().await?, reload, v1::ReloadRequest::default());
            let news = if reply.changed { "is now" } else { "is still" };
            output.show(&reply, || format!("Version {} {news} in force.", reply.config_version))
        }
        Operate::Backup { file, site, data, store, name, certificates } => {
            match site.is_empty() {
                true => sublet_daemon::back_up(&store.or(data)?, name.as_deref(), &file).await?,
                false => {
                    back_up(&SiteAddress { site, certificates }.connect().await?, &file).await?
                }
            }
            output.files(vec![file])
        }
        Operate::Restore { file, data, store, is_move } => {
            let place = store.or(data)?;
            let records = sublet_daemon::Backup::read(&file, is_move)?.restore(&place).await?;
            let next = match is_move {
                true => {
                    "Its leases stand. Delete the old records, since a daemon on them would lend the same nodes."
                }
                false => {
                    "A daemon on it releases every node before reuse, and waits for new demand reports."
                }
            };
            output.show(&json!({ "records": records }), || {
                format!("Restored {records} records to {place}.\n{next}")
            })
        }
    }
}

async fn status(
    site: Vec<Address>,
    registry: Option<Address>,
    tls: Option<&Tls>,
    output: Output,
) -> Result<(), Failure> {
    let read = async |address: &Address| Site::connect(address, tls).await?.status().await;
    if !site.is_empty() {
        let status = read(serving(&site, tls).await?).await?;
        output.show(&status, || report::status(&status))?;
    }
    let Some(address) = registry else { return Ok(()) };
    let registry = Registry::connect(&address, tls).await?;
    let (members, brokers) = (registry.sites().await?, registry.brokers().await?);
    let statuses = stream::iter(members).map(async |member| {
        let status = match tls.map(Tls::identity) {
            Some(own) if own.site().is_some_and(|site| site != member.name) => {
                Err(format!("{own} may not read it"))
            }
            _ => async { read(&member.address.parse()?).await }
                .await
                .map_err(|error| error.to_string()),
        };
        (member, status)
    });
    let members: Vec<_> = statuses.buffered(SITES_ASKED_AT_ONCE).collect().await;
    let sites = members.iter().map(|(member, status)| {
        let mut site =
            status.as_ref().map_or_else(|error| json!({ "error": error }), |status| json!(status));
        site["address"] = json!(member.address);
        (member.name.clone(), site)
    });
    let by_name: serde_json::Map<_, _> =
        brokers.iter().map(|broker| (broker.name.clone(), json!(broker))).collect();
    let result = json!({ "sites": sites.collect::<serde_json::Map<_, _>>(), "brokers": by_name });
    output.show(&result, || report::federation(&members, &brokers))
}

/// Shows the first state or, to watch, every one.
async fn follow<T: Serialize, W: Display>(
    site: &Site,
    mut states: Streaming<T>,
    watch: bool,
    output: Output,
    words: impl Fn(&T) -> W,
) -> Result<(), Failure> {
    while let Some(state) = states.message().await.map_err(|status| site.error(status))? {
        if !watch {
            return output.show(&state, || words(&state));
        }
        output.show_next(&state, || words(&state))?;
    }
    Err(Failure::failed("the daemon ended the stream"))
}

/// With no reason, resumes.
async fn drain(target: Target, reason: Option<String>, output: Output) -> Result<(), Failure> {
    let (site, whole_site, drained) =
        (target.address.connect().await?, target.whole_site, reason.is_some());
    let (node, named) = (target.nodes.join(","), target.nodes.join(", "));
    let nodes = sublet_scenario::expand_host_list(&node).map_err(Failure::input)?;
    match reason {
        Some(reason) => {
            _ = call!(site, drain, message!(v1::DrainRequest { node, whole_site, reason }))
        }
        None => _ = call!(site, resume, message!(v1::ResumeRequest { node, whole_site })),
    }
    let words = || match (whole_site, drained) {
        (true, true) => {
            "The site ends its leases, and makes no new ones. See `sublet leases`.".into()
        }
        (true, false) => "The site lends and borrows again.".into(),
        (false, true) => {
            format!("Draining {named}. `sublet status` says `drained` once a node is released.")
        }
        (false, false) => format!("Back in service: {named}."),
    };
    output.show(&json!({ "nodes": nodes, "whole_site": whole_site, "drained": drained }), words)
}

async fn back_up(site: &Site, file: &Path) -> Result<(), Failure> {
    let (mut parts, mut bytes) = (call!(site, backup, v1::BackupRequest::default()), Vec::new());
    while let Some(part) = parts.message().await.map_err(|status| site.error(status))? {
        bytes.extend(part.data);
    }
    Ok(sublet_daemon::save_backup(&bytes, file)?)
}
