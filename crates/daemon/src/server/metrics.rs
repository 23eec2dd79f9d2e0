//! Prometheus metrics. Counters rise as things happen; gauges are read afresh for each scrape.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

const MOST_SCRAPERS: usize = 32;
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    calls: Timings,
    shed: Counter,
    commits: Histogram,
    hooks: Timings,
    decisions: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let quick: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 9));
        let slow: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 4.0, 9));
        Self {
            calls: Family::new_with_constructor(quick),
            shed: Counter::default(),
            commits: quick(),
            hooks: Family::new_with_constructor(slow),
            decisions: Family::default(),
        }
    }
}

impl Metrics {
    pub fn count_call(&self, method: &str, code: tonic::Code, took: Duration) {
        let labels = vec![("method", method.to_owned()), ("code", format!("{code:?}"))];
        self.calls.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_shed(&self) {
        self.shed.inc();
    }

    pub fn count_commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn count_hook(&self, hook: &str, outcome: &str, took: Duration) {
        let labels = vec![("hook", hook.to_owned()), ("outcome", outcome.to_owned())];
        self.hooks.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_decision(&self, action: &str) {
        self.decisions.get_or_create(&vec![("action", action.to_owned())]).inc();
    }

    fn encode(&self, Gauges(mut all): Gauges) -> String {
        all.register("call_seconds", "Time to answer a gRPC call", self.calls.clone());
        all.register("shed_calls", "Calls refused for overload", self.shed.clone());
        all.register(
            "commit_seconds",
            "Time to make a group of writes durable",
            self.commits.clone(),
        );
        all.register("hook_seconds", "Time that a hook ran", self.hooks.clone());
        all.register("decisions", "Lines of the audit log", self.decisions.clone());
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &all);
        text
    }
}

/// A daemon's state at one scrape.
pub(crate) struct Gauges(Registry);

impl Default for Gauges {
    fn default() -> Self {
        Self(Registry::with_prefix("sublet"))
    }
}

impl Gauges {
    /// Values with the same labels add up.
    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        values
            .into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    /// For a total that the daemon keeps itself.
    pub fn total(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        values
            .into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }
}

pub(super) async fn serve<F: Future<Output = Gauges> + Send>(
    listener: Option<TcpListener>,
    metrics: Arc<Metrics>,
    gauges: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Option<std::io::Result<()>> {
    let scrape =
        move || async move { ([("content-type", CONTENT_TYPE)], metrics.encode(gauges().await)) };
    let one_at_a_time = tower::limit::GlobalConcurrencyLimitLayer::new(1);
    let routes =
        axum::Router::new().route("/metrics", axum::routing::get(scrape)).layer(one_at_a_time);
    Some(axum::serve(super::LimitedListener::for_http(listener?, MOST_SCRAPERS), routes).await)
}
