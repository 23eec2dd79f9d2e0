//! Which broker a client uses, and moving to another.

use std::time::{Duration, Instant};

use sublet_proto::message;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tonic::Code;

use super::GridOptions;
use crate::{Address, Broker, Error, Registry, v1};

/// A client asks again this often, so that a new broker gets its share.
const KEPT_FOR: Duration = Duration::from_secs(30);
/// With no broker to be had, the registries are left alone for this long.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub(super) struct Chosen {
    pub name: String,
    pub broker: Broker,
}

#[derive(Debug)]
struct State {
    /// The one that answered last comes first.
    registries: Vec<Registry>,
    /// Or why there is none.
    chosen: Result<Chosen, String>,
    until: Instant,
}

#[derive(Debug)]
pub(super) struct Discovery {
    pub client: String,
    options: GridOptions,
    state: Mutex<State>,
}

impl Discovery {
    pub fn new(registries: &[Address], options: GridOptions) -> Result<Self, Error> {
        use rand::RngExt;
        let client =
            format!("{:016x}", rand::make_rng::<rand_xoshiro::SplitMix64>().random::<u64>());
        let registries = registries
            .iter()
            .map(|address| Registry::connect_lazily(address, options.tls.as_ref()));
        let state = State {
            registries: registries.collect::<Result<_, _>>()?,
            chosen: Err(String::new()),
            until: Instant::now(),
        };
        Ok(Self { client, options, state: state.into() })
    }

    /// `failed` grows by each broker that cannot be reached.
    pub async fn broker(&self, failed: &mut Vec<String>) -> Result<Chosen, String> {
        let mut state = self.state.lock().await;
        if Instant::now() >= state.until {
            let picked = self.pick(&mut state, failed).await;
            let stays = picked.is_err() && state.chosen.is_ok();
            state.until = Instant::now() + if picked.is_ok() || stays { KEPT_FOR } else { PAUSE };
            if !stays {
                state.chosen = picked;
            }
        }
        state.chosen.clone()
    }

    async fn pick(&self, state: &mut State, failed: &mut Vec<String>) -> Result<Chosen, String> {
        while failed.len() < super::MOST_BROKERS {
            let v1::Broker { name, address, .. } = self.ask_registries(state, failed).await?;
            if let Some(chosen) = state.chosen.as_ref().ok().filter(|chosen| chosen.name == name) {
                return Ok(chosen.clone());
            }
            let connect =
                async { Broker::connect(&address.parse()?, self.options.tls.as_ref()).await };
            if let Ok(Ok(broker)) = timeout(self.options.patience, connect).await {
                return Ok(Chosen { name, broker });
            }
            self.report(state, &name);
            failed.push(name);
        }
        Err(format!("none of {} answers", failed.join(", ")))
    }

    async fn ask_registries(
        &self,
        state: &mut State,
        failed: &[String],
    ) -> Result<v1::Broker, String> {
        let mut cause = "no registry was named".to_owned();
        for _ in 0..state.registries.len() {
            let (client, random) = (self.client.clone(), self.options.random_broker);
            let request =
                message!(v1::PickBrokerRequest { client, avoid: failed.to_vec(), random });
            let registry = &state.registries[0];
            let picked = registry.call(async |mut grpc| grpc.pick_broker(request).await);
            cause = match timeout(self.options.patience / 2, picked).await {
                Ok(Ok(reply)) => return Ok(reply.broker.unwrap_or_default()),
                Ok(Err(Error::Refused(status)))
                    if status.code() == Code::NotFound && !failed.is_empty() =>
                {
                    format!("none of {} answers", failed.join(", "))
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("the registry at {} does not answer", registry.address()),
            };
            state.registries.rotate_left(1);
        }
        Err(cause)
    }

    /// Gives up a broker that has failed, unless another call has done so already.
    pub async fn abandon(&self, name: &str) {
        let mut state = self.state.lock().await;
        if state.chosen.as_ref().is_ok_and(|chosen| chosen.name == name) {
            (state.chosen, state.until) = (Err(format!("{name} does not answer")), Instant::now());
            self.report(&state, name);
        }
    }

    /// In the background, since a job is waiting.
    fn report(&self, state: &State, name: &str) {
        for registry in state.registries.clone() {
            let name = name.to_owned();
            tokio::spawn(timeout(self.options.patience, async move {
                registry.report_fault(&name).await
            }));
        }
    }
}
