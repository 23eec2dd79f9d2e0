//! The commands that run daemons, and the one that makes their certificates.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sublet_brokering::{Limits, Selector};
use sublet_client::{Identity, Tls};
use sublet_daemon::{
    AgentDaemon, AgentOptions, BrokerOptions, Listener, MarketDaemon, MarketOptions, Network,
    SiteDaemon, SiteOptions, SupervisorOptions,
};
use sublet_scenario::Loader;
use sublet_testbed::watch::Watcher;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{
    Certs, Daemon, Health, Logs, Serve, ServeAgent, ServeBroker, ServeDashboard, ServeMarket,
    ServeRegistry, ServeSite, ServeSupervisor,
};
use crate::failure::Failure;
use crate::output::Output;

/// A data folder that goes when its daemon does.
struct Throwaway(PathBuf);

impl Drop for Throwaway {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Daemon {
    fn throwaway(&self, data: &Path) -> Option<Throwaway> {
        (self.tethered && !data.exists()).then(|| Throwaway(data.to_owned()))
    }

    fn network(&self) -> Result<Network, Failure> {
        let (listen, metrics) = (self.listen.clone(), self.metrics.clone());
        Ok(Network { listen, metrics, tls: self.certificates.load()?, insecure: self.insecure })
    }

    /// Starts logging. The token says when to stop.
    fn prepare(&self) -> Result<CancellationToken, Failure> {
        let stop = self.logs.start()?;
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

impl Logs {
    /// The token says when a signal has come.
    fn start(&self) -> Result<CancellationToken, Failure> {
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
        let signalled = crate::interruption()?;
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move {
            let _until_signalled = guard;
            signalled.await;
        });
        Ok(stop)
    }
}

/// The first line of output, which tells a script the port.
fn announce(who: &str, listener: &Listener, output: Output) -> Result<(), Failure> {
    let (listen, metrics) = (listener.address, listener.metrics_address);
    let more = metrics
        .map(|address| format!(", with metrics on http://{address}/metrics"))
        .unwrap_or_default();
    let json = serde_json::json!({ "listen": listen, "metrics": metrics });
    output.show_next(&json, || format!("{who} is listening on {listen}{more}"))
}

impl Serve {
    /// The files that it reads as it starts.
    fn input_files(&self) -> Vec<PathBuf> {
        let (scenario, certificates) = match self {
            Self::Registry(args) => (None, &args.daemon.certificates),
            Self::Site(args) => (Some(&args.file), &args.daemon.certificates),
            Self::Agent(args) => (Some(&args.site.file), &args.daemon.certificates),
            Self::Broker(args) => (None, &args.daemon.certificates),
            Self::Market(args) => (Some(&args.file), &args.daemon.certificates),
            Self::Supervisor(args) => (None, &args.certificates),
            Self::Dashboard(args) => (Some(&args.file), &args.certificates),
        };
        certificates.files().chain(scenario.cloned()).collect()
    }
}

/// Service managers send SIGHUP to reload, and by default it would end the process.
fn catch_hangups(reloads: bool) -> Result<(), Failure> {
    let mut hangups = signal(SignalKind::hangup()).map_err(Failure::failed)?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            if !reloads {
                tracing::warn!("only a site reloads on SIGHUP; restart this daemon to change it");
            }
        }
    });
    Ok(())
}

pub async fn run(daemon: Serve, output: Output) -> Result<(), Failure> {
    catch_hangups(matches!(daemon, Serve::Site(_)))?;
    let input_files = daemon.input_files();
    let outcome = match daemon {
        Serve::Registry(args) => registry(args, output).await,
        Serve::Site(args) => site(*args, output).await,
        Serve::Agent(args) => agent(args, output).await,
        Serve::Broker(args) => broker(args, output).await,
        Serve::Market(args) => market(args, output).await,
        Serve::Supervisor(args) => supervisor(args).await,
        Serve::Dashboard(args) => dashboard(args, output).await,
    };
    outcome.map_err(|failure| match failure.is_input() {
        true => sublet_daemon::machine_fault_in(&input_files).map_or(failure, Failure::from),
        false => failure,
    })
}

async fn registry(args: ServeRegistry, output: Output) -> Result<(), Failure> {
    let stop = args.daemon.prepare()?;
    let listener = args.daemon.network()?.bind(&Identity::Registry).await?;
    announce("The registry", &listener, output)?;
    Ok(sublet_daemon::serve_registry(listener, Duration::from_secs_f64(args.lifetime), stop)
        .await?)
}

async fn site(args: ServeSite, output: Output) -> Result<(), Failure> {
    if !args.market.is_empty() && args.observe_only && !args.testbed {
        let fault = "--observe-only hands over no node, so it cannot trade; leave out --market";
        return Err(Failure::input(fault));
    }
    let (stop, throwaway) = (args.daemon.prepare()?, args.daemon.throwaway(&args.data));
    let who = format!("The site {}", args.name);
    let options = SiteOptions {
        loader: crate::plan::loader(&args.settings),
        network: args.daemon.network()?,
        file: args.file,
        name: args.name,
        data: args.data,
        throwaway: throwaway.is_some(),
        advertise: args.advertise,
        markets: args.market,
        etcd: args.store.etcd()?,
        bids: args.bid,
        registries: args.registries,
        observe_only: args.observe_only,
        recover: args.recover,
        testbed: args.testbed,
        speedup: args.speedup,
    };
    let daemon = SiteDaemon::start(options, stop).await?;
    announce(&who, &daemon.listener, output)?;
    Ok(daemon.serve().await?)
}

async fn agent(args: ServeAgent, output: Output) -> Result<(), Failure> {
    let (stop, who) = (args.daemon.prepare()?, format!("The agent of {}", args.node));
    let options = AgentOptions {
        loader: crate::plan::loader(&args.site.settings),
        network: args.daemon.network()?,
        file: args.site.file,
        site: args.site.name,
        node: args.node,
        data: args.data,
    };
    let daemon = AgentDaemon::start(options).await?;
    announce(&who, &daemon.listener, output)?;
    Ok(daemon.serve(stop).await?)
}

async fn market(args: ServeMarket, output: Output) -> Result<(), Failure> {
    let (stop, scenario) = (
        args.daemon.prepare()?,
        crate::plan::loader(&args.settings).for_daemon().load(&args.file)?,
    );
    let terms = scenario.market.as_ref().ok_or_else(|| {
        Failure::input(format!("{}: has no [market] table; add one", args.file.display()))
    })?;
    let listener = args.daemon.network()?.bind(&Identity::Market).await?;
    let sites = scenario.sites.iter().map(|site| site.name.clone()).collect();
    let options = MarketOptions { terms: terms.clone(), sites, testbed: args.testbed };
    match args.store.or(args.data.clone())? {
        sublet_daemon::Place::Folder(data) => {
            let _throwaway = args.daemon.throwaway(&data);
            let daemon = MarketDaemon::open(&options, &data, stop)?;
            announce("The market", &listener, output)?;
            Ok(daemon.serve(listener).await?)
        }
        sublet_daemon::Place::Etcd(etcd) => {
            etcd.must_be_protected(args.daemon.insecure).await?;
            let address = listener.advertised(args.advertise.as_ref())?;
            announce("The market", &listener, output)?;
            Ok(MarketDaemon::serve_in_turns(
                &options,
                &etcd,
                args.data.as_deref(),
                listener,
                &address,
                stop,
            )
            .await?)
        }
    }
}

async fn broker(args: ServeBroker, output: Output) -> Result<(), Failure> {
    let (stop, network) = (args.daemon.prepare()?, args.daemon.network()?);
    let name = args.name.or_else(|| match network.tls.as_ref().map(Tls::identity)? {
        Identity::Broker(name) => Some(name.clone()),
        _ => None,
    });
    let listener = network.bind(&Identity::Broker(name.clone().unwrap_or("NAME".into()))).await?;
    let address = listener.advertised(args.advertise.as_ref())?;
    let options = BrokerOptions {
        name: name.unwrap_or_else(|| {
            address.to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
        }),
        address,
        registries: args.registries,
        selector: Selector::named(&args.mesh.selector).unwrap_or_default(),
        interval: args.mesh.interval(),
        connectivity: args.mesh.connectivity,
        relays: !args.mesh.direct,
        speedup: args.speedup,
    };
    announce(&format!("The broker {}", options.name), &listener, output)?;
    Ok(sublet_daemon::serve_broker(listener, options, stop).await?)
}

async fn supervisor(args: ServeSupervisor) -> Result<(), Failure> {
    if args.min > args.max {
        return Err(Failure::input(format!(
            "--min {} is above --max {}; raise --max",
            args.min, args.max
        )));
    }
    let stop = args.logs.start()?;
    let options = SupervisorOptions {
        registries: args.registries,
        tls: args.certificates.load()?,
        limits: Limits {
            fewest: args.min,
            most: args.max,
            clients_each: args.clients_each,
            load_each: args.placements_each.into(),
        },
        prefix: args.prefix,
        start: args.start,
        retire: args.retire,
        cooldown: Duration::from_secs_f64(args.cooldown),
    };
    Ok(stop.run_until_cancelled(sublet_daemon::run_supervisor(options)).await.unwrap_or(Ok(()))?)
}

async fn dashboard(args: ServeDashboard, output: Output) -> Result<(), Failure> {
    let (stop, tls) = (args.logs.start()?, args.certificates.load()?);
    let loader = crate::plan::loader(&args.settings);
    let mut scenario = loader.clone().for_daemon().load(&args.file)?;
    // Prices are enough for all but the prediction, so the recordings need not be at hand.
    match loader.load(&args.file) {
        Ok(whole) => scenario = whole,
        Err(error) => scenario.unpredictable = Some(error),
    }
    let title = scenario.name.clone().unwrap_or("Federation".into());
    let (https, site) = (
        args.https.as_ref().map(Tls::load).transpose()?,
        tls.as_ref().and_then(|tls| Some(tls.identity().site()?.to_owned())),
    );
    let scheme = if https.is_some() { "https" } else { "http" };
    let server = sublet_daemon::Dashboard::bind(&args.listen, https, args.insecure).await?;
    let market = args
        .market
        .as_ref()
        .map(|address| sublet_client::Market::connect_lazily(address, tls.as_ref()))
        .transpose()?;
    let (mut watcher, listen) =
        (Watcher::new(scenario, args.window, &args.registries, tls)?, server.address);
    let mut render = async || {
        let asked = market.as_ref().map(|market| {
            tokio::time::timeout(Duration::from_secs(3), crate::market::overview(market))
        });
        let told = futures_util::future::OptionFuture::from(asked).await.map(|told| {
            told.map_err(|error| error.to_string())?
                .map(|(_, report)| report)
                .map_err(|error| error.to_string())
        });
        sublet_report::dashboard(&title, &watcher.look().await, told).map_err(Failure::failed)
    };
    let (latest, page) = tokio::sync::watch::channel(render().await?);
    output.show_next(&serde_json::json!({ "listen": listen }), || {
        format!("The dashboard is at {scheme}://{listen}")
    })?;
    let refresh = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            latest.send_replace(render().await?);
        }
    };
    tokio::select! {
        served = server.serve(page, sublet_report::DASHBOARD_SCRIPT, site) => Ok(served?),
        failed = refresh => failed,
        () = stop.cancelled() => Ok(()),
    }
}

pub async fn health(args: Health, output: Output) -> Result<(), Failure> {
    let health = match args.dashboard {
        true => sublet_testbed::dashboard_health(&args.address).await,
        false => {
            sublet_testbed::daemon_health(&args.address, args.certificates.load()?.as_ref()).await
        }
    };
    health.map_err(|cause| Failure::failed(format!("{} is not healthy: {cause}", args.address)))?;
    output.show(&serde_json::json!({ "healthy": true }), || format!("{} is healthy.", args.address))
}

pub fn certs(args: Certs, output: Output) -> Result<(), Failure> {
    let mut identities = args.identities.clone();
    if let Some(file) = args.scenario() {
        identities.extend(sublet_daemon::identities_of(&Loader::new().for_daemon().load(file)?));
    }
    let mut files = Vec::new();
    if !args.revoke.is_empty() {
        files.push(sublet_daemon::revoke_certificates(&args.out, &args.revoke)?);
        crate::output::warn(&[
            "each daemon refuses them only once revoked.txt is in its own folder of certificates"
                .into(),
        ]);
    }
    if !identities.is_empty() {
        files.extend(sublet_daemon::issue_certificates(
            &args.out,
            &identities,
            &args.hosts,
            args.days,
        )?);
    }
    output.files(files)
}
