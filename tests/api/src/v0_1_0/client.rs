//! `sublet-client`.

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use sublet_client::{
    Address, Broker, Error, Grid, GridOptions, Identity, Market, Placement, Registry, Site, Tls, v1,
};
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use crate::checks::AutoTraits;

implements! { Address: Debug, Clone, PartialEq, Eq, FromStr<Err = Error>, Display, AutoTraits }

implements! { Broker: Debug, Clone, Send, Sync, Unpin }

fn broker_connect(
    address: &Address,
    tls: Option<&Tls>,
) -> impl Future<Output = Result<Broker, Error>> + Send {
    Broker::connect(address, tls)
}

fn broker_call<T: Send, F: Future<Output = Result<Response<T>, Status>> + Send>(
    broker: &Broker,
    call: impl FnOnce(v1::broker_service_client::BrokerServiceClient<Channel>) -> F + Send,
) -> impl Future<Output = Result<T, Error>> + Send {
    Broker::call(broker, call)
}

fn broker_status(
    broker: &Broker,
) -> impl Future<Output = Result<v1::GetBrokerStatusResponse, Error>> + Send {
    Broker::status(broker)
}

const _: fn(String) -> Error = Error::Address;
const _: fn(String) -> Error = Error::Identity;
variant_fields! { Error::Certificates: path: PathBuf, cause: String }
variant_fields! { Error::Unreachable: address: Address, cause: String }
const _: fn(Status) -> Error = Error::Refused;
const _: fn(String) -> Error = Error::NoBroker;
const _: fn(String) -> Error = Error::Ended;
variant_fields! { Error::Undecided: site: Box<v1::Candidate>, cause: String }
implements! { Error: Debug, std::error::Error, Display, Send, Sync, Unpin }

implements! { Grid: Debug, Clone, Send, Sync, Unpin }
const _: fn(&[Address], GridOptions) -> Result<Grid, Error> = Grid::new;

fn grid_broker(grid: &Grid) -> impl Future<Output = Result<(String, Broker), Error>> + Send {
    Grid::broker(grid)
}

fn grid_place(
    grid: &Grid,
    job: &v1::Job,
    avoid: &[String],
) -> impl Future<Output = Result<Placement, Error>> + Send {
    Grid::place(grid, job, avoid)
}

fn grid_start(
    grid: &Grid,
    id: &str,
    job: &v1::Job,
) -> impl Future<Output = Result<Placement, Error>> + Send {
    Grid::start(grid, id, job)
}

fn grid_follow(
    grid: &Grid,
    placement: Placement,
    id: &str,
    job: &v1::Job,
) -> impl Future<Output = Result<Placement, Error>> + Send {
    Grid::follow(grid, placement, id, job)
}

fn grid_start_at(
    grid: &Grid,
    site: &v1::Candidate,
    id: &str,
    job: &v1::Job,
) -> impl Future<Output = Result<Option<v1::Reason>, Error>> + Send {
    Grid::start_at(grid, site, id, job)
}

fn grid_finish(
    grid: &Grid,
    site: &v1::Candidate,
    id: &str,
    consumer: &str,
) -> impl Future<Output = Result<(), Error>> + Send {
    Grid::finish(grid, site, id, consumer)
}

fields! { GridOptions: tls: Option<Tls>, patience: Duration, selector: String, random_broker: bool }
implements! { GridOptions: Debug, Clone, Default, AutoTraits }

const _: Identity = Identity::Registry;
const _: fn(String) -> Identity = Identity::Site;
const _: fn(Option<String>) -> Identity = Identity::Operator;
const _: fn(String, Option<String>) -> Identity = Identity::Manager;
const _: fn(Option<String>) -> Identity = Identity::Reader;
const _: fn(String) -> Identity = Identity::Broker;
const _: fn(String) -> Identity = Identity::Organisation;
const _: Identity = Identity::Market;
implements! { Identity: Debug, Clone, PartialEq, Eq, FromStr<Err = Error>, Display, AutoTraits }
const _: fn(&Identity) -> Option<&str> = Identity::site;

implements! { Market: Debug, Clone, Send, Sync, Unpin }
const _: fn(&Address, Option<&Tls>) -> Result<Market, Error> = Market::connect_lazily;

fn market_reset_testbed(
    market: &Market,
    seed: u64,
    speedup: f64,
) -> impl Future<Output = Result<(), Error>> + Send {
    Market::reset_testbed(market, seed, speedup)
}

fn market_call<T: Send, F: Future<Output = Result<Response<T>, Status>> + Send>(
    market: &Market,
    call: impl FnOnce(v1::market_service_client::MarketServiceClient<Channel>) -> F + Send,
) -> impl Future<Output = Result<T, Error>> + Send {
    Market::call(market, call)
}

fields! { Placement:
    site: Option<v1::Candidate>, broker: Option<String>, refusals: Vec<v1::Shortfall>,
}
implements! { Placement: Debug, Clone, PartialEq, Serialize, AutoTraits }

implements! { Registry: Debug, Clone, Send, Sync, Unpin }

fn registry_connect(
    address: &Address,
    tls: Option<&Tls>,
) -> impl Future<Output = Result<Registry, Error>> + Send {
    Registry::connect(address, tls)
}

const _: fn(&Address, Option<&Tls>) -> Result<Registry, Error> = Registry::connect_lazily;
const _: fn(&Registry) -> &Address = Registry::address;

fn registry_call<T: Send, F: Future<Output = Result<Response<T>, Status>> + Send>(
    registry: &Registry,
    call: impl FnOnce(v1::registry_service_client::RegistryServiceClient<Channel>) -> F + Send,
) -> impl Future<Output = Result<T, Error>> + Send {
    Registry::call(registry, call)
}

fn registry_register(
    registry: &Registry,
    request: v1::RegisterRequest,
) -> impl Future<Output = Result<f64, Error>> + Send {
    Registry::register(registry, request)
}

fn registry_sites(
    registry: &Registry,
) -> impl Future<Output = Result<Vec<v1::Member>, Error>> + Send {
    Registry::sites(registry)
}

fn registry_brokers(
    registry: &Registry,
) -> impl Future<Output = Result<Vec<v1::Broker>, Error>> + Send {
    Registry::brokers(registry)
}

fn registry_report_fault(
    registry: &Registry,
    broker: &str,
) -> impl Future<Output = Result<(), Error>> + Send {
    Registry::report_fault(registry, broker)
}

implements! { Site: Debug, Clone, Send, Sync, Unpin }

fn site_connect(
    address: &Address,
    tls: Option<&Tls>,
) -> impl Future<Output = Result<Site, Error>> + Send {
    Site::connect(address, tls)
}

fn site_connect_to(
    site: &str,
    address: &Address,
    tls: Option<&Tls>,
) -> impl Future<Output = Result<Site, Error>> + Send {
    Site::connect_to(site, address, tls)
}

fn site_call<T: Send, F: Future<Output = Result<Response<T>, Status>> + Send>(
    site: &Site,
    call: impl FnOnce(v1::site_service_client::SiteServiceClient<Channel>) -> F + Send,
) -> impl Future<Output = Result<T, Error>> + Send {
    Site::call(site, call)
}

const _: fn(&Site, Status) -> Error = Site::error;

fn site_set_demand(
    site: &Site,
    workload: &str,
    nodes: u32,
) -> impl Future<Output = Result<v1::SetDemandResponse, Error>> + Send {
    Site::set_demand(site, workload, nodes)
}

fn site_set_node_up(
    site: &Site,
    node: &str,
    up: bool,
) -> impl Future<Output = Result<(), Error>> + Send {
    Site::set_node_up(site, node, up)
}

fn site_status(site: &Site) -> impl Future<Output = Result<v1::GetStatusResponse, Error>> + Send {
    Site::status(site)
}

fn site_why(
    site: &Site,
    workload: &str,
) -> impl Future<Output = Result<v1::ExplainShortageResponse, Error>> + Send {
    Site::why(site, workload)
}

fn site_accounts(
    site: &Site,
) -> impl Future<Output = Result<v1::GetAccountsResponse, Error>> + Send {
    Site::accounts(site)
}

fn site_watch_assignments(
    site: &Site,
    workload: Option<&str>,
) -> impl Future<Output = Result<Streaming<v1::WatchAssignmentsResponse>, Error>> + Send {
    Site::watch_assignments(site, workload)
}

fn site_reset_testbed(
    site: &Site,
    seed: u64,
    speedup: f64,
) -> impl Future<Output = Result<(), Error>> + Send {
    Site::reset_testbed(site, seed, speedup)
}

fn site_set_cut_off(site: &Site, cut_off: bool) -> impl Future<Output = Result<(), Error>> + Send {
    Site::set_cut_off(site, cut_off)
}

implements! { Tls: Clone, Debug, AutoTraits }

fn tls_load(folder: impl AsRef<Path>) -> Result<Tls, Error> {
    Tls::load(folder)
}

const _: fn(&Tls) -> &Identity = Tls::identity;
