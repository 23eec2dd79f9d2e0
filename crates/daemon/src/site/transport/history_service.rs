//! `HistoryService`: who may read a site's history, and sending it without holding up the site.

use futures_util::StreamExt;
use sublet_ledger::Ledger;
use sublet_proto::v1::history_service_server::HistoryService;
use sublet_proto::{message, v1};
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::service::{Service, unreadable};
use crate::server::{Access, Caller, Outcome, call_error};
use crate::site::history::{self, Note};

/// A reader that takes nothing for this long loses its turn.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(20);

impl Service {
    async fn admit_to_history<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (caller, request) = Caller::of(request)?;
        let site = self.0.engine.read(|ledger: &Ledger| ledger.config().site.clone()).await?;
        caller.must_be_shared_with(&site.name, &site.daemon.share_history)?;
        if site.daemon.history_size == 0 {
            let message =
                format!("{} keeps no history, since its daemon.history_size is 0", site.name);
            return Err(call_error(Code::FailedPrecondition, "NO_HISTORY", message));
        }
        Ok((caller, request))
    }
}

#[tonic::async_trait]
impl HistoryService for Service {
    async fn describe_history(
        &self,
        request: Request<v1::DescribeHistoryRequest>,
    ) -> Outcome<v1::DescribeHistoryResponse> {
        let ((caller, _), site) = (self.admit_to_history(request).await?, &self.0);
        let mut reply = site
            .engine
            .read_store(Some(Note::Save), history::describe)
            .await?
            .map_err(unreadable)?;
        let file = site.in_force.lock().1.clone();
        reply.site = site.name.to_string();
        reply.scenario = site.options.loader.excerpt(&file, &site.name).unwrap_or_default();
        if caller.must_have(Access::Operate, &site.name).is_ok() {
            let name = site.options.file.file_name().unwrap_or_default();
            (reply.file, reply.file_name) = (file, name.to_string_lossy().into());
            reply.overridden_keys = site.options.loader.overridden_keys();
        }
        Ok(Response::new(reply))
    }

    async fn read_history(
        &self,
        request: Request<v1::ReadHistoryRequest>,
    ) -> Outcome<BoxStream<v1::ReadHistoryResponse>> {
        let ((_, request), site) = (self.admit_to_history(request).await?, &self.0);
        let turn = site.history_readers.clone().acquire_owned().await;
        let (to, detail) =
            (Some(request.to_micros).filter(|to| *to > 0).unwrap_or(u64::MAX), request.detail);
        // The last part is still being rewritten, so it is read while nothing is.
        let last = site
            .engine
            .read_store(Some(Note::Save), move |reader| history::last(reader, detail))
            .await?;
        let (last, reader, (sender, parts)) =
            (last.map_err(unreadable)?, site.store.clone(), tokio::sync::mpsc::channel(16));
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            for part in
                history::read(&reader, last, [request.from_micros, to], detail, request.step_micros)
            {
                let reply = part
                    .map(|part| message!(v1::ReadHistoryResponse { part: Some(part) }))
                    .map_err(unreadable);
                if runtime.block_on(sender.send_timeout(Some(reply), PATIENCE)).is_err() {
                    return;
                }
            }
            _ = runtime.block_on(sender.send_timeout(None, PATIENCE));
        });
        // Only the mark at the end tells a whole history from one that was broken off.
        let broken = Err(call_error(
            Code::Aborted,
            "TOO_SLOW",
            "the history was not taken in time; read it again",
        ));
        let replies = ReceiverStream::new(parts).chain(futures_util::stream::iter([Some(broken)]));
        Ok(Response::new(replies.scan((), |(), reply| std::future::ready(reply)).boxed()))
    }
}
