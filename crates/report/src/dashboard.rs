//! The live page.

use std::collections::BTreeMap;

use askama::Template;
use sublet_proto::v1;
use sublet_results::{Cost, Moment, SiteView, Snapshot};
use sublet_scenario::format_seconds;

use crate::counted;
use crate::table::figure;

/// It replaces the page's content with that of the latest.
pub const DASHBOARD_SCRIPT: &str = include_str!("../templates/refresh.js");

/// Told apart with any kind of colour vision. Beyond these, colours repeat.
const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1"];
/// A larger site is drawn as one bar.
const MOST_SQUARES: usize = 400;
const MOST_ROWS: usize = 50;
const CHART: (f64, f64) = (600.0, 130.0);

/// The nodes of one site that have one holder or, with none, one state.
struct Group<'a> {
    label: &'a str,
    /// `None` if nobody holds them.
    colour: Option<String>,
    is_guest: bool,
    nodes: Vec<&'a v1::NodeStatus>,
}

struct Card<'a> {
    name: &'a str,
    colour: &'static str,
    view: Result<&'a SiteView, &'a String>,
    groups: Vec<Group<'a>>,
    squares: bool,
}

struct Flow<'a> {
    from: &'a str,
    to: &'a str,
    nodes: usize,
    percent: usize,
}

struct Chart {
    line: String,
    band: String,
    predicted: Option<f64>,
    top: String,
}

struct Timeline {
    label: String,
    top: String,
    /// The points of the nodes needed, borrowed and lacked.
    lines: [String; 3],
}

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Page<'a> {
    market: Option<Result<crate::Report, String>>,
    title: &'a str,
    now: &'a Snapshot,
    totals: [(&'static str, usize); 4],
    cost: Option<&'a Cost>,
    chart: Option<Chart>,
    timelines: Vec<Timeline>,
    cards: Vec<Card<'a>>,
    flows: Vec<Flow<'a>>,
    leases: Vec<&'a v1::Lease>,
    shortages: Vec<&'a v1::ExplainShortageResponse>,
}

fn site_of(holder: &str) -> &str {
    holder.split('/').next().unwrap_or("")
}

fn colour(now: &Snapshot, site: &str) -> &'static str {
    now.sites
        .iter()
        .position(|(name, _)| name == site)
        .map_or("#6b7280", |index| COLOURS[index % COLOURS.len()])
}

/// Its site's colour, darker for each further workload of that site.
fn shade(now: &Snapshot, holder: &str) -> String {
    let views = now.sites.iter().flat_map(|(_, view)| view);
    let index = views
        .filter_map(|view| view.status.workloads.keys().position(|name| name == holder))
        .next()
        .unwrap_or(0);
    format!("color-mix(in srgb, {}, black {}%)", colour(now, site_of(holder)), index % 3 * 28)
}

fn card<'a>(now: &'a Snapshot, name: &'a str, view: Result<&'a SiteView, &'a String>) -> Card<'a> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for node in view.iter().flat_map(|view| &view.status.nodes) {
        let label = node.holder.as_deref().unwrap_or(&node.state);
        groups
            .entry((node.holder.is_none(), site_of(label) != name, label))
            .or_default()
            .push(node);
    }
    let group = |((unheld, elsewhere, label), nodes): ((bool, bool, &'a str), _)| Group {
        label,
        colour: (!unheld).then(|| shade(now, label)),
        is_guest: elsewhere && !unheld,
        nodes,
    };
    let squares = view.is_ok_and(|view| view.status.nodes.len() <= MOST_SQUARES);
    Card {
        name,
        colour: colour(now, name),
        view,
        groups: groups.into_iter().map(group).collect(),
        squares,
    }
}

fn chart(now: &Snapshot) -> Option<Chart> {
    let last = now.costs.len().checked_sub(1).filter(|last| *last > 1)?;
    let highs = now.costs.iter().filter_map(|cost| Some(cost.replayed?[1]));
    let top = now
        .costs
        .iter()
        .map(|cost| cost.measured.total)
        .chain(highs)
        .chain(now.predicted)
        .fold(1e-9, f64::max)
        * 1.15;
    let height = |value: f64| CHART.1 * (1.0 - (value / top).min(1.0));
    let point = |index: usize, value: f64| {
        format!("{:.1},{:.1} ", CHART.0 * index as f64 / last as f64, height(value))
    };
    let edge = |side: usize| {
        now.costs
            .iter()
            .enumerate()
            .filter_map(move |(index, cost)| Some(point(index, cost.replayed?[side])))
    };
    Some(Chart {
        line: now
            .costs
            .iter()
            .enumerate()
            .map(|(index, cost)| point(index, cost.measured.total))
            .collect(),
        band: edge(0).chain(edge(1).rev()).collect(),
        predicted: now.predicted.map(height),
        top: figure(top),
    })
}

fn timeline((name, moments): &(&str, Vec<Moment>)) -> Option<Timeline> {
    let (first, last) = (moments.first()?.seconds, moments.get(1..)?.last()?.seconds);
    let top = moments.iter().map(|moment| moment.demand).fold(1.0, f64::max) * 1.1;
    let line = |of: fn(&Moment) -> f64| {
        let point = |it: &Moment| {
            format!(
                "{:.1},{:.1} ",
                CHART.0 * (it.seconds - first) / (last - first),
                CHART.1 * (1.0 - of(it) / top)
            )
        };
        moments.iter().map(point).collect()
    };
    let covered =
        crate::review::roughly((last - first) * moments.len() as f64 / (moments.len() - 1) as f64);
    Some(Timeline {
        label: format!("The last {name}, of which {covered} is recorded"),
        top: format!("{top:.0} nodes"),
        lines: [line(|it| it.demand), line(|it| it.borrowed), line(|it| it.short)],
    })
}

impl Page<'_> {
    fn savings(&self, review: &sublet_results::Review) -> String {
        crate::review::savings(review)
    }

    fn amount(&self, number: &f64) -> String {
        crate::review::amount(*number)
    }

    fn colour(&self, holder: &str) -> String {
        shade(self.now, holder)
    }

    fn figure(&self, number: &f64) -> String {
        figure(*number)
    }

    fn time(&self, seconds: &f64) -> String {
        format_seconds(if *seconds < 3600.0 {
            seconds.ceil()
        } else {
            (seconds / 60.0).round() * 60.0
        })
    }

    fn nodes(&self, count: &usize) -> String {
        counted(*count, "node")
    }
}

/// `market` is what a market says, or why it does not.
pub fn dashboard(
    title: &str,
    now: &Snapshot,
    market: Option<Result<crate::Report, String>>,
) -> std::io::Result<String> {
    let views = || now.sites.iter().flat_map(|(_, view)| view);
    // Each lease as its owner has it.
    let mut leases: Vec<_> = views()
        .flat_map(|view| view.leases.iter().filter(|lease| lease.owner == view.status.site))
        .collect();
    leases.sort_by(|a, b| a.seconds_left.total_cmp(&b.seconds_left));
    let mut lent = BTreeMap::<_, usize>::new();
    leases.iter().for_each(|lease| {
        *lent.entry((lease.owner.as_str(), site_of(&lease.holder))).or_default() += 1
    });
    let most = lent.values().max().copied().unwrap_or(1);
    let nodes = || views().flat_map(|view| &view.status.nodes);
    let page = Page {
        market,
        title,
        now,
        totals: [
            ("nodes", nodes().count()),
            ("idle", nodes().filter(|node| node.state == "idle").count()),
            ("lent", leases.len()),
            (
                "short",
                views()
                    .flat_map(|view| view.status.workloads.values())
                    .map(|workload| workload.short as usize)
                    .sum(),
            ),
        ],
        cost: now.costs.last(),
        chart: chart(now),
        timelines: now
            .past
            .iter()
            .flatten()
            .flat_map(|past| &past.timelines)
            .filter_map(timeline)
            .collect(),
        cards: now.sites.iter().map(|(name, view)| card(now, name, view.as_ref())).collect(),
        flows: lent
            .into_iter()
            .map(|((from, to), nodes)| Flow { from, to, nodes, percent: 100 * nodes / most })
            .collect(),
        leases,
        shortages: views()
            .flat_map(|view| &view.shortages)
            .filter(|shortage| !shortage.reasons.is_empty())
            .collect(),
    };
    page.render().map_err(askama::Error::into_io_error)
}
