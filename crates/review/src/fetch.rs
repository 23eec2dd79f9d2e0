//! Asking sites for their histories.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use sublet_client::{Address, Registry, Site, Tls};
use sublet_proto::{message, v1};
use sublet_results::Moment;
use tokio::time::timeout;

use crate::history::{History, SiteHistory, timeline};
use crate::period::thinned;
use crate::{Error, Period, Span, length};

const SITES_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);
/// The parts that a period's outline has.
pub(crate) const OUTLINE: u64 = 120;
/// A job is recorded when it ends, so later parts are searched too, for this many seconds.
const LONGEST_JOB: f64 = 14.0 * 86_400.0;
/// More would not fit the recordings that `predict` reads.
const MOST_CHANGES: f64 = 1e7;

/// The sites that give their histories, by name.
pub struct Sources {
    sites: Vec<(Site, v1::DescribeHistoryResponse)>,
    subject: Option<String>,
    missing: BTreeMap<String, String>,
}

async fn describe(site: Site) -> Result<(Site, v1::DescribeHistoryResponse), sublet_client::Error> {
    let about = site
        .history(async |mut grpc| {
            grpc.describe_history(v1::DescribeHistoryRequest::default()).await
        })
        .await?;
    Ok((site, about))
}

/// With no step, in detail.
async fn read(
    site: &Site,
    [from_micros, to_micros]: Span,
    step: Option<u64>,
    mut take: impl FnMut(v1::HistoryPart),
) -> Result<(), Error> {
    let request = message!(v1::ReadHistoryRequest {
        from_micros,
        to_micros,
        detail: step.is_none(),
        step_micros: step.unwrap_or(0)
    });
    let mut parts = site.history(async |mut grpc| grpc.read_history(request).await).await?;
    let silent =
        |_| Error::failed(format!("a site has sent nothing of its history for {PATIENCE:?}"));
    while let Some(reply) = timeout(PATIENCE, parts.message())
        .await
        .map_err(silent)?
        .map_err(|status| site.error(status))?
    {
        take(reply.part.unwrap_or_default());
    }
    Ok(())
}

impl Sources {
    /// With `with_peers`, also those of its peers that share their histories with the caller.
    pub async fn of_site(site: Site, with_peers: bool, tls: Option<&Tls>) -> Result<Self, Error> {
        let (site, about) = describe(site).await?;
        let mut peers = Vec::new();
        if with_peers {
            let request = message!(v1::GetStatusRequest { omit_nodes: true });
            let status = site.call(async |mut grpc| grpc.get_status(request).await).await?;
            peers.extend(status.peers.into_iter().map(|(name, peer)| (name, peer.address)));
        }
        let mut sources = Self { subject: Some(about.site.clone()), ..Self::of(peers, tls).await };
        sources.sites.push((site, about));
        sources.sites.sort_by(|a, b| a.1.site.cmp(&b.1.site));
        Ok(sources)
    }

    pub async fn in_registry(registry: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        let members = Registry::connect(registry, tls).await?.sites().await?;
        Ok(Self::of(members.into_iter().map(|member| (member.name, member.address)).collect(), tls)
            .await)
    }

    /// Each by its name and address.
    async fn of(sites: Vec<(String, String)>, tls: Option<&Tls>) -> Self {
        let ask = |(name, address): (String, String)| async move {
            let asked =
                async { describe(Site::connect_to(&name, &address.parse()?, tls).await?).await };
            match timeout(PATIENCE / 3, asked).await {
                Ok(Ok(found)) => Ok(found),
                Ok(Err(sublet_client::Error::Unreachable { .. })) | Err(_) => {
                    Err((name, format!("it cannot be reached at {address}")))
                }
                Ok(Err(error)) => Err((name, error.to_string())),
            }
        };
        let mut sources = Self { sites: Vec::new(), subject: None, missing: BTreeMap::new() };
        for outcome in
            stream::iter(sites).map(ask).buffered(SITES_AT_ONCE).collect::<Vec<_>>().await
        {
            match outcome {
                Ok(found) => sources.sites.push(found),
                Err((name, cause)) => _ = sources.missing.insert(name, cause),
            }
        }
        sources
    }

    fn speedup(&self) -> Result<f64, Error> {
        let Some((_, first)) = self.sites.first() else {
            let cause = self.missing.iter().next().map(|(name, cause)| format!("{name}: {cause}"));
            return Err(Error::Failed(format!(
                "no site gives its history ({})",
                cause.unwrap_or("none is registered".into())
            )));
        };
        match self.sites.iter().find(|(_, other)| other.speedup != first.speedup) {
            Some((_, other)) => Err(Error::Input(format!(
                "{} and {} run at different speed-ups, so their histories do not line up",
                first.site, other.site
            ))),
            None => Ok(first.speedup),
        }
    }

    async fn outlines(&self, span: Span) -> Result<Vec<Vec<v1::HistoryPart>>, Error> {
        let sites = Vec::from_iter(self.sites.iter().map(|(site, _)| site.clone()));
        let outline = |site: Site| async move {
            let mut parts = Vec::new();
            read(&site, span, Some(length(span) / OUTLINE), |part| parts.push(part))
                .await
                .map(|()| parts)
        };
        stream::iter(sites).map(outline).buffered(SITES_AT_ONCE).try_collect().await
    }

    /// Over these last seconds, or as many of them as any site has recorded.
    pub async fn timeline(&self, seconds: f64) -> Result<Vec<Moment>, Error> {
        let (speedup, sites) = (self.speedup()?, self.sites.iter().map(|(_, about)| about));
        let [first, now] =
            [sites.clone().map(|it| it.from_micros).min(), sites.map(|it| it.to_micros).min()]
                .map(Option::unwrap_or_default);
        let span = [now.saturating_sub((seconds * 1e6 / speedup) as u64).max(first), now];
        let outlines = self.outlines(span).await?;
        Ok(timeline(&Vec::from_iter(outlines.iter().map(Vec::as_slice)), span, OUTLINE, speedup))
    }

    /// Of a period with more changes than `sample`, it takes the detail of only about so many. Jobs are never sampled.
    pub async fn fetch(&self, period: &Period, sample: Option<u64>) -> Result<History, Error> {
        let speedup = self.speedup()?;
        let span = period.of(
            &Vec::from_iter(self.sites.iter().map(|(_, about)| about)),
            self.subject.as_deref(),
            speedup,
        )?;
        let outlines = self.outlines(span).await?;
        let (changes, jobs) = outlines
            .iter()
            .flatten()
            .fold((0.0, 0.0), |(changes, jobs), part| (changes + part.changes, jobs + part.jobs));
        let share =
            sample.filter(|_| jobs == 0.0).map_or(1.0, |most| most as f64 / changes).min(1.0);
        if changes * share + jobs > MOST_CHANGES {
            return Err(Error::Input(format!(
                "the period has {:.0} changes and jobs, over the limit of {MOST_CHANGES}; pick a shorter one",
                changes + jobs
            )));
        }
        let stretches = thinned(&[span], share);
        let later = [span[1], span[1].saturating_add((LONGEST_JOB * 1e6 / speedup) as u64)];
        let fill = |(((site, about), outline), stretches): (
            ((Site, _), Vec<v1::HistoryPart>),
            Vec<Span>,
        )| async move {
            let mut history = SiteHistory { about, outline, ..SiteHistory::default() };
            for stretch in stretches {
                read(&site, stretch, None, |part| history.take(part, span)).await?;
            }
            if jobs > 0.0 {
                read(&site, later, None, |part| {
                    history.take_jobs(part.detail.unwrap_or_default().jobs, span)
                })
                .await?;
            }
            Ok::<_, Error>(history)
        };
        let each =
            self.sites.clone().into_iter().zip(outlines).zip(std::iter::repeat(stretches.clone()));
        let sites = stream::iter(each).map(fill).buffered(SITES_AT_ONCE).try_collect().await?;
        Ok(History {
            sites,
            subject: self.subject.clone(),
            missing: self.missing.clone(),
            span,
            speedup,
            stretches,
        })
    }
}
