//! `SiteService`: each call's role, and its command or view.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use sublet_ledger::{BATCH, Block, Command, Event, Ledger, Need, QueueReport, StepReport, Target};
use sublet_proto::v1::site_service_server::SiteService;
use sublet_proto::{message, v1};
use sublet_scenario::{expand_host_list, limits};
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::views;
use super::watch::watch;
use crate::server::{Access, Caller, Outcome, at_most, call_error, invalid};
use crate::site::Site;
use crate::site::commit::audit;
use crate::site::engine::{failed, stopped};
use crate::site::history::Note;

const USUAL_DECISIONS: u32 = 100;
const MOST_DECISIONS: u32 = 10_000;
const REASON_BYTES: usize = 200;
const BACKUP_PART_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(in crate::site) struct Service(pub Arc<Site>);

impl Service {
    pub(super) fn admit<T>(
        &self,
        request: Request<T>,
        access: Access<'_>,
    ) -> Result<(Caller, T), Status> {
        let (caller, request) = Caller::of(request)?;
        caller.must_have(access, &self.0.name)?;
        Ok((caller, request))
    }

    fn own_workload(&self, name: &str) -> Result<String, Status> {
        let own = format!("{}/", self.0.name);
        let workload =
            Some(name.strip_prefix(&own).unwrap_or(name)).filter(|rest| !rest.starts_with(&own));
        workload
            .map(Into::into)
            .ok_or_else(|| invalid("workload", "name it as WORKLOAD or SITE/WORKLOAD"))
    }

    /// Gives the workload's name and status after a report for it.
    async fn report(
        &self,
        caller: Caller,
        workload: &str,
        command: impl FnOnce(String) -> Command,
    ) -> Result<v1::SetDemandResponse, Status> {
        let workload = self.own_workload(workload)?;
        caller.must_have(Access::Report(Some(&workload)), &self.0.name)?;
        let event = Event::Command(command(workload.clone()));
        Ok(self
            .0
            .engine
            .submit(caller, event, move |ledger| demand_reply(ledger, &workload, Vec::new()))
            .await?
            .view)
    }

    async fn read<T: Send + 'static>(
        &self,
        view: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Outcome<T> {
        self.0.engine.read(view).await.map(Response::new)
    }
}

fn target(host_list: &str, whole_site: bool) -> Result<Target, Status> {
    let nodes = expand_host_list(host_list).map_err(|fault| invalid("node", fault))?;
    if nodes.is_empty() != whole_site {
        return Err(invalid("node", "name a node, or set whole_site, but not both"));
    }
    Ok(if whole_site { Target::Site } else { Target::Nodes(nodes) })
}

fn need(workload: String, nodes: u32, batch: v1::BatchDemand) -> Result<Command, Status> {
    let blocks = at_most("blocks", batch.blocks, limits::BLOCKS)?.into_iter();
    let mut blocks: Vec<_> =
        blocks.map(|block| Block { nodes: block.nodes, count: block.count }).collect();
    blocks.sort_by_key(|block| block.nodes);
    let busy = |told: v1::NodeWork| {
        Ok((
            (told.owner.into(), told.node.into()),
            super::wire::work(told.cpus.max(1), told.cpu_seconds)?,
        ))
    };
    let work = at_most("work", batch.work, limits::POOL_NODES)?
        .into_iter()
        .map(busy)
        .collect::<Result<_, Status>>()?;
    Ok(Command::SetNeed { workload, need: Need { nodes, home: batch.home_nodes, blocks }, work })
}

fn demand_reply(ledger: &Ledger, workload: &str, busy: Vec<String>) -> v1::SetDemandResponse {
    message!(v1::SetDemandResponse {
        unknown_nodes: ledger.unknown_nodes(busy),
        workload: views::full_name(&ledger.site().name, workload),
        status: ledger.workload(workload).ok().map(views::workload),
    })
}

pub(super) fn unreadable(error: std::io::Error) -> Status {
    call_error(Code::DataLoss, "STORE_UNREADABLE", format!("the store cannot be read: {error}"))
}

#[tonic::async_trait]
impl SiteService for Service {
    async fn set_demand(
        &self,
        request: Request<v1::SetDemandRequest>,
    ) -> Outcome<v1::SetDemandResponse> {
        let (caller, request) = Caller::of(request)?;
        let workload = self.own_workload(&request.workload)?;
        let access = if request.dry_run { Access::Read } else { Access::Report(Some(&workload)) };
        caller.must_have(access, &self.0.name)?;
        let busy = at_most("busy_nodes", request.busy_nodes, limits::POOL_NODES)?;
        let named: Vec<String> = busy.iter().take(BATCH).cloned().collect();
        let command = match request.batch {
            None => Command::SetDemand { workload: workload.clone(), nodes: request.nodes, busy },
            Some(_) if !busy.is_empty() => {
                return Err(invalid("busy_nodes", "with a batch, list them in its work"));
            }
            Some(batch) => need(workload.clone(), request.nodes, batch)?,
        };
        let event = Event::Command(command);
        if !request.dry_run {
            let done = self
                .0
                .engine
                .submit(caller, event, move |ledger| demand_reply(ledger, &workload, named));
            return Ok(Response::new(done.await?.view));
        }
        let turn = self.0.searches.clone().acquire_owned().await;
        let mut copy = self.0.engine.read(Ledger::clone).await?;
        let rehearse = move || {
            let (_turn, output) = (turn, copy.step(copy.now(), event));
            let mut reply = demand_reply(&copy, &workload, named);
            reply.decisions =
                output.decisions.into_iter().take(BATCH).map(views::decision).collect();
            output.reply.transpose().map(|_| Response::new(reply))
        };
        tokio::task::spawn_blocking(rehearse).await.map_err(|_| stopped())?.map_err(failed)
    }

    async fn report_queue(
        &self,
        request: Request<v1::ReportQueueRequest>,
    ) -> Outcome<v1::ReportQueueResponse> {
        let (caller, v1::ReportQueueRequest { workload, period, arrivals, waiting, .. }) =
            Caller::of(request)?;
        let report = QueueReport { period, arrivals, waiting };
        let reply = self
            .report(caller, &workload, |workload| Command::ReportQueue { workload, report })
            .await?;
        Ok(Response::new(message!(v1::ReportQueueResponse {
            workload: reply.workload,
            status: reply.status
        })))
    }

    async fn report_step(
        &self,
        request: Request<v1::ReportStepRequest>,
    ) -> Outcome<v1::ReportStepResponse> {
        let (caller, v1::ReportStepRequest { workload, step, compute_seconds: compute, links, .. }) =
            Caller::of(request)?;
        let communicate = at_most("links", links, limits::LINKS)?
            .into_iter()
            .map(|link| ([link.from, link.to], link.seconds))
            .collect();
        let report = StepReport { step, compute, communicate };
        let reply = self
            .report(caller, &workload, |workload| Command::ReportStep { workload, report })
            .await?;
        Ok(Response::new(message!(v1::ReportStepResponse {
            workload: reply.workload,
            status: reply.status
        })))
    }

    async fn set_node_up(
        &self,
        request: Request<v1::SetNodeUpRequest>,
    ) -> Outcome<v1::SetNodeUpResponse> {
        let (caller, request) = self.admit(request, Access::Report(None))?;
        self.0.obey(caller, Command::SetNodeUp { node: request.node, up: request.up }).await
    }

    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Outcome<v1::GetStatusResponse> {
        let ((_, request), site) = (self.admit(request, Access::Read)?, self.0.clone());
        self.read(move |ledger| views::status(ledger, request.omit_nodes, &site.options)).await
    }

    async fn explain_shortage(
        &self,
        request: Request<v1::ExplainShortageRequest>,
    ) -> Outcome<v1::ExplainShortageResponse> {
        let (_, request) = self.admit(request, Access::Read)?;
        let explain = move |ledger: &Ledger| {
            ledger.workload(&request.workload).map(|workload| views::shortage(ledger, workload))
        };
        self.0.engine.read(explain).await?.map(Response::new).map_err(failed)
    }

    async fn watch_assignments(
        &self,
        request: Request<v1::WatchAssignmentsRequest>,
    ) -> Outcome<BoxStream<v1::WatchAssignmentsResponse>> {
        let (_, request) = self.admit(request, Access::Read)?;
        let named = move |ledger: &Ledger| {
            (!request.workload.is_empty())
                .then(|| {
                    ledger.workload(&request.workload).map(|found| found.rank.workload.clone())
                })
                .transpose()
        };
        let only = self.0.engine.read(named).await?.map_err(failed)?;
        let states = watch(&self.0, move |ledger| views::assignments(ledger, only.as_ref()))?;
        let replies =
            states.map_ok(|assignments| message!(v1::WatchAssignmentsResponse { assignments }));
        Ok(Response::new(replies.boxed()))
    }

    async fn get_accounts(
        &self,
        request: Request<v1::GetAccountsRequest>,
    ) -> Outcome<v1::GetAccountsResponse> {
        self.admit(request, Access::Read)?;
        self.read(views::accounts).await
    }

    async fn list_leases(
        &self,
        request: Request<v1::ListLeasesRequest>,
    ) -> Outcome<v1::ListLeasesResponse> {
        self.admit(request, Access::Read)?;
        let leases = |ledger: &Ledger| views::with_time_left(views::leases(ledger), ledger.now());
        self.read(move |ledger| message!(v1::ListLeasesResponse { leases: leases(ledger) })).await
    }

    async fn watch_leases(
        &self,
        request: Request<v1::WatchLeasesRequest>,
    ) -> Outcome<BoxStream<v1::WatchLeasesResponse>> {
        self.admit(request, Access::Read)?;
        let clock = self.0.engine.clock.clone();
        let replies = watch(&self.0, views::leases)?.map_ok(move |leases| {
            message!(v1::WatchLeasesResponse { leases: views::with_time_left(leases, clock.now()) })
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn list_decisions(
        &self,
        request: Request<v1::ListDecisionsRequest>,
    ) -> Outcome<v1::ListDecisionsResponse> {
        let (_, request) = self.admit(request, Access::Read)?;
        let limit = match request.limit {
            0 => USUAL_DECISIONS,
            limit @ ..=MOST_DECISIONS => limit,
            limit => {
                return Err(invalid(
                    "limit",
                    format!("{limit} is over the limit of {MOST_DECISIONS}"),
                ));
            }
        };
        let kept = self.0.engine.read(|ledger| ledger.config().site.daemon.audit_entries).await?;
        self.0.engine.read_store(None, |_| ()).await?;
        let turn = self.0.searches.clone().acquire_owned().await;
        let (reader, own) = (self.0.store.clone(), views::full_name(&self.0.name, &request.about));
        let search = move || {
            let (_turn, about) = (turn, request.about.as_str());
            let before = if request.before == 0 { u64::MAX } else { request.before };
            let is_wanted = |decision: &v1::Decision| {
                let names = [&decision.node, &decision.workload, &decision.peer];
                about.is_empty()
                    || names.into_iter().flatten().any(|name| name == about || *name == own)
            };
            let lines = audit::newest(&reader, before, kept)?.map(|entry| entry.map(views::entry));
            lines
                .filter(|line| line.as_ref().map_or(true, is_wanted))
                .take(limit as usize)
                .collect()
        };
        let found: std::io::Result<Vec<_>> =
            tokio::task::spawn_blocking(search).await.map_err(|_| stopped())?;
        let decisions = found.map_err(unreadable)?.into_iter().rev().collect();
        Ok(Response::new(message!(v1::ListDecisionsResponse { decisions })))
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Outcome<v1::DrainResponse> {
        let (caller, request) = self.admit(request, Access::Operate)?;
        let target = target(&request.node, request.whole_site)?;
        let reason = request.reason.trim();
        if reason.len() > REASON_BYTES || reason.contains(char::is_control) {
            return Err(invalid(
                "reason",
                format!("give one line of at most {REASON_BYTES} bytes"),
            ));
        }
        self.0.obey(caller, Command::Drain(target, reason.into())).await
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Outcome<v1::ResumeResponse> {
        let (caller, request) = self.admit(request, Access::Operate)?;
        let target = target(&request.node, request.whole_site)?;
        self.0.obey(caller, Command::Resume(target)).await
    }

    async fn forget_peer(
        &self,
        request: Request<v1::ForgetPeerRequest>,
    ) -> Outcome<v1::ForgetPeerResponse> {
        let (caller, request) = self.admit(request, Access::Operate)?;
        self.0.obey(caller, Command::Forget { peer: request.peer }).await
    }

    async fn reload(&self, request: Request<v1::ReloadRequest>) -> Outcome<v1::ReloadResponse> {
        let (caller, _) = self.admit(request, Access::Operate)?;
        let (config_version, changed) = self.0.reload(caller).await?;
        Ok(Response::new(message!(v1::ReloadResponse { config_version, changed })))
    }

    async fn backup(
        &self,
        request: Request<v1::BackupRequest>,
    ) -> Outcome<BoxStream<v1::BackupResponse>> {
        self.admit(request, Access::Operate)?;
        let turn = self.0.backups.clone().try_acquire_owned().map_err(|_| {
            call_error(
                Code::ResourceExhausted,
                "BACKUP_RUNNING",
                "another backup is under way; try again",
            )
        })?;
        let (bytes, turn) =
            self.0.engine.read_store(Some(Note::Save), |reader| (reader.dump(false), turn)).await?;
        let bytes = bytes.map_err(unreadable)?;
        let parts = (0..bytes.len()).step_by(BACKUP_PART_BYTES).map(move |start| {
            let _until_dropped = &turn;
            let data = bytes[start..bytes.len().min(start + BACKUP_PART_BYTES)].to_vec();
            Ok(message!(v1::BackupResponse { data }))
        });
        Ok(Response::new(futures_util::stream::iter(parts).boxed()))
    }

    async fn start_job(
        &self,
        request: Request<v1::StartJobRequest>,
    ) -> Outcome<v1::StartJobResponse> {
        self.0.start_job(request).await
    }

    async fn finish_job(
        &self,
        request: Request<v1::FinishJobRequest>,
    ) -> Outcome<v1::FinishJobResponse> {
        self.0.finish_job(request).await
    }

    async fn set_agreement(
        &self,
        request: Request<v1::SetAgreementRequest>,
    ) -> Outcome<v1::SetAgreementResponse> {
        self.0.set_agreement(request).await
    }

    async fn list_agreements(
        &self,
        request: Request<v1::ListAgreementsRequest>,
    ) -> Outcome<v1::ListAgreementsResponse> {
        self.0.list_agreements(request).await
    }

    async fn watch_capacity(
        &self,
        request: Request<v1::WatchCapacityRequest>,
    ) -> Outcome<BoxStream<v1::WatchCapacityResponse>> {
        self.0.watch_capacity(request)
    }
}
