//! Running jobs on a grid: finding a broker, asking it, and committing each job to one site.

mod commit;
mod discovery;
mod queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sublet_proto::message;
use tokio::time::timeout;

use self::discovery::Discovery;
use crate::{Address, Broker, Error, Site, Tls, v1};

/// Brokers that may fail one placement before the last view is used.
const MOST_BROKERS: usize = 5;
/// The sites in the last view, and how often it is renewed.
const VIEW_SITES: u32 = 20;
const VIEW_EVERY: Duration = Duration::from_secs(2);
const MOST_CONNECTIONS: usize = 256;

/// How a [`Grid`] behaves. Start from the default, and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GridOptions {
    /// `None` is plain text.
    pub tls: Option<Tls>,
    /// How long a broker may take before another is asked. The default is 1 s.
    pub patience: Duration,
    /// As in `QueryRequest`. Empty means each broker's own.
    pub selector: String,
    /// Takes any broker, and not the least-used.
    pub random_broker: bool,
}

impl Default for GridOptions {
    fn default() -> Self {
        Self {
            tls: None,
            patience: Duration::from_secs(1),
            selector: String::new(),
            random_broker: false,
        }
    }
}

/// Where a job should run.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// `None` if no site admits the job.
    pub site: Option<v1::Candidate>,
    /// Who said so. `None` if no broker answered, and this comes from the client's last view.
    pub broker: Option<String>,
    /// Why there is no site.
    pub refusals: Vec<v1::Shortfall>,
    /// What the job can then hope for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prospect: Option<v1::Prospect>,
    /// The job, once a site has its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<v1::JobStatus>,
}

#[derive(Debug, Default)]
struct LastView {
    sites: Vec<v1::Candidate>,
    taken: Option<Instant>,
}

#[derive(Debug)]
struct Shared {
    discovery: Discovery,
    options: GridOptions,
    view: Mutex<LastView>,
    sites: Mutex<HashMap<(String, String), Site>>,
}

/// One client of a grid. Cheap to clone; clones share a broker.
///
/// ```no_run
/// use sublet_client::{Grid, GridOptions, v1};
///
/// # async fn example() -> Result<(), sublet_client::Error> {
/// let grid = Grid::new(&["127.0.0.1:7100".parse()?], GridOptions::default())?;
/// let mut job = v1::Job::default();
/// (job.consumer, job.cpus) = ("physics/higgs".into(), 8);
/// if let Some(site) = grid.start("run-17", &job).await?.site {
///     // Run it at `site.site`, and then:
///     grid.finish(&site, "run-17", &job.consumer).await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Grid(Arc<Shared>);

impl Grid {
    /// Dials nothing yet. Clients that list the registries in the same order spread most evenly.
    /// It needs a Tokio runtime.
    pub fn new(registries: &[Address], options: GridOptions) -> Result<Self, Error> {
        let discovery = Discovery::new(registries, options.clone())?;
        Ok(Self(Arc::new(Shared {
            discovery,
            options,
            view: Mutex::default(),
            sites: Mutex::default(),
        })))
    }

    /// The broker that this client uses now, with its name.
    pub async fn broker(&self) -> Result<(String, Broker), Error> {
        let chosen = self.0.discovery.broker(&mut Vec::new()).await.map_err(Error::NoBroker)?;
        Ok((chosen.name, chosen.broker))
    }

    /// Asks where a job should run, other than at the sites to `avoid`. It starts nothing.
    ///
    /// # Errors
    /// [`Error::NoBroker`] if none answers and the last view has no site for the job.
    pub async fn place(&self, job: &v1::Job, avoid: &[String]) -> Result<Placement, Error> {
        let Shared { discovery, options, view, .. } = &*self.0;
        let renews = view.lock().taken.is_none_or(|taken| taken.elapsed() > VIEW_EVERY);
        let (mut failed, mut cause) = (Vec::new(), String::new());
        while failed.len() < MOST_BROKERS {
            let chosen = match discovery.broker(&mut failed).await {
                Ok(chosen) => chosen,
                Err(why) => return self.fall_back(job, avoid, why),
            };
            let request = message!(v1::PlaceRequest {
                job: Some(job.clone()),
                selector: options.selector.clone(),
                avoid: avoid.to_vec(),
                client: discovery.client.clone(),
                alternatives: if renews { VIEW_SITES } else { 0 },
            });
            let placed = chosen.broker.call(async |mut grpc| grpc.place(request).await);
            cause = match timeout(options.patience, placed).await {
                Ok(Ok(v1::PlaceResponse { site, alternatives, refusals, prospect, .. })) => {
                    if renews && site.is_some() {
                        let sites = site.iter().cloned().chain(alternatives).collect();
                        *view.lock() = LastView { sites, taken: Some(Instant::now()) };
                    }
                    return Ok(Placement {
                        site,
                        broker: Some(chosen.name),
                        refusals,
                        prospect,
                        status: None,
                    });
                }
                Ok(Err(error)) if error.is_the_callers() => return Err(error),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("{} took over {:?}", chosen.name, options.patience),
            };
            discovery.abandon(&chosen.name).await;
            failed.push(chosen.name);
        }
        self.fall_back(job, avoid, cause)
    }

    /// Spreads jobs over the last view in proportion to what was free there.
    fn fall_back(
        &self,
        job: &v1::Job,
        avoid: &[String],
        cause: String,
    ) -> Result<Placement, Error> {
        let mut view = self.0.view.lock();
        let open = view.sites.iter_mut().filter(|candidate| {
            candidate.capacity_cpus >= job.cpus && !avoid.contains(&candidate.site)
        });
        let best =
            open.max_by_key(|candidate| candidate.free_cpus).ok_or(Error::NoBroker(cause))?;
        let site = Some(best.clone());
        best.free_cpus = best.free_cpus.saturating_sub(job.cpus);
        if best.free_cpus == 0 {
            // Among sites that all look full, the last is taken, so this takes them in turn.
            view.sites.rotate_right(1);
        }
        Ok(Placement { site, broker: None, refusals: Vec::new(), prospect: None, status: None })
    }

    /// Frees a job's CPUs at the site that started it. It is safe to repeat.
    pub async fn finish(
        &self,
        site: &v1::Candidate,
        id: &str,
        consumer: &str,
    ) -> Result<(), Error> {
        let request = message!(v1::FinishJobRequest {
            site: site.site.clone(),
            id: id.into(),
            consumer: consumer.into()
        });
        self.site(site).await?.call(async |mut grpc| grpc.finish_job(request).await).await.map(drop)
    }

    /// In plain text, sites at one address can share a connection.
    fn key(&self, site: &v1::Candidate) -> (String, String) {
        (
            site.address.clone(),
            self.0.options.tls.as_ref().map(|_| site.site.clone()).unwrap_or_default(),
        )
    }

    async fn site(&self, site: &v1::Candidate) -> Result<Site, Error> {
        if let Some(known) = self.0.sites.lock().get(&self.key(site)) {
            return Ok(known.clone());
        }
        let daemon =
            Site::connect_to(&site.site, &site.address.parse()?, self.0.options.tls.as_ref())
                .await?;
        let mut sites = self.0.sites.lock();
        if sites.len() >= MOST_CONNECTIONS {
            sites.clear();
        }
        sites.insert(self.key(site), daemon.clone());
        Ok(daemon)
    }
}
