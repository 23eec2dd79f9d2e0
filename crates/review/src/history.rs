//! The histories of some sites over one period.

use std::collections::BTreeMap;

use sublet_proto::v1::{self, HistoryPart};
use sublet_results::{Loan, Moment};

use crate::{Span, length};

/// Each instant, with the nodes from then on.
pub(crate) type Steps = Vec<(u64, u32)>;

pub struct History {
    pub(crate) sites: Vec<SiteHistory>,
    /// The one that was asked about, if not the federation.
    pub(crate) subject: Option<String>,
    /// The sites whose histories could not be had, each with why.
    pub(crate) missing: BTreeMap<String, String>,
    pub(crate) span: Span,
    pub(crate) speedup: f64,
    /// Those of which the detail is known: the whole span, unless it has too many changes.
    pub(crate) stretches: Vec<Span>,
}

#[derive(Default)]
pub(crate) struct SiteHistory {
    pub about: v1::DescribeHistoryResponse,
    /// Over the whole span.
    pub outline: Vec<HistoryPart>,
    /// Over the stretches, as they are stored.
    pub parts: Vec<HistoryPart>,
    pub demand: BTreeMap<String, Steps>,
    pub down: BTreeMap<String, Steps>,
    /// By workload, and by when they were submitted and their ids.
    pub jobs: BTreeMap<String, BTreeMap<(u64, String), v1::EndedJob>>,
    /// Of the last detail that was taken in.
    pub origin: u64,
}

/// The sums of those parts that lie in a span.
pub(crate) fn summed(parts: &[HistoryPart], span: Span) -> HistoryPart {
    let mut sum = HistoryPart::default();
    let shares = parts.iter().map(|part| (part, part.share_in(span)));
    shares.filter(|(_, share)| *share > 0.0).for_each(|(part, share)| sum.add(part, share));
    sum
}

impl SiteHistory {
    /// Parts must come in order. Two stretches may share one.
    pub fn take(&mut self, mut part: HistoryPart, span: Span) {
        let detail = part.detail.take().unwrap_or_default();
        self.take_jobs(detail.jobs, span);
        self.parts.push(part);
        let (origin, tick) = (detail.origin_micros, detail.tick_micros);
        if std::mem::replace(&mut self.origin, origin) == origin {
            return;
        }
        for (known, series) in [(&mut self.demand, detail.demand), (&mut self.down, detail.down)] {
            for (name, series) in series {
                let (steps, mut time) = (known.entry(name).or_default(), origin);
                for (ticks, nodes) in series.ticks.into_iter().zip(series.nodes) {
                    time = time.saturating_add(ticks.saturating_mul(tick));
                    steps.extend(
                        steps
                            .last()
                            .is_none_or(|(_, before)| *before != nodes)
                            .then_some((time, nodes)),
                    );
                }
            }
        }
    }

    /// Those that were submitted in the span, which clusters tell to the second.
    pub fn take_jobs(&mut self, jobs: Vec<v1::EndedJob>, span: Span) {
        let seconds = span[0] / 1_000_000..span[1].div_ceil(1_000_000);
        for job in jobs
            .into_iter()
            .filter(|job| seconds.contains(&job.submitted) && job.ended > job.started)
        {
            self.jobs
                .entry(job.workload.clone())
                .or_default()
                .insert((job.submitted, job.id.clone()), job);
        }
    }
}

/// The nodes needed, borrowed and missed at all of these sites, in equal steps of a span.
pub(crate) fn timeline(
    outlines: &[&[HistoryPart]],
    span: Span,
    steps: u64,
    speedup: f64,
) -> Vec<Moment> {
    let moment = |nth: u64| {
        let step = [nth, nth + 1].map(|edge| span[0] + edge * length(span) / steps);
        let mut moment =
            Moment { seconds: (step[0] - span[0]) as f64 * speedup / 1e6, ..Moment::default() };
        let sums = Vec::from_iter(
            outlines.iter().map(|parts| summed(parts, step)).filter(|sum| sum.seconds > 0.0),
        );
        for (seconds, workload) in
            sums.iter().flat_map(|sum| sum.workloads.values().map(|it| (sum.seconds, it)))
        {
            moment.demand += workload.demand_node_seconds / seconds;
            moment.borrowed += workload.borrowed_node_seconds / seconds;
            moment.short += workload.short_node_seconds / seconds;
        }
        (!sums.is_empty()).then_some(moment)
    };
    (0..steps).filter_map(moment).collect()
}

impl History {
    pub fn warnings(&self) -> Vec<String> {
        self.missing.iter().map(|(site, cause)| format!("{site} is left out: {cause}")).collect()
    }

    pub(crate) fn seconds(&self, span: Span) -> f64 {
        length(span) as f64 * self.speedup / 1e6
    }

    /// The seconds that a site's sums stand for: those that it recorded, and those before it joined.
    pub(crate) fn covered(
        &self,
        site: &SiteHistory,
        sum: &HistoryPart,
        stretches: &[Span],
        within: Span,
    ) -> f64 {
        let before = |[from, to]: &Span| {
            self.seconds([within[0].max(*from), within[1].min(*to).min(site.about.from_micros)])
        };
        sum.seconds + stretches.iter().map(before).sum::<f64>()
    }

    /// A site that was traded with, and whose history is not here.
    pub fn stranger(&self) -> Option<String> {
        self.loans()
            .into_iter()
            .flat_map(|loan| [loan.lender, loan.borrower])
            .find(|site| !self.has(site))
    }

    pub(crate) fn has(&self, site: &str) -> bool {
        self.sites.iter().any(|known| known.about.site == site)
    }

    pub(crate) fn is_about(&self, site: &str) -> bool {
        self.subject.as_ref().is_none_or(|subject| subject == site)
    }

    /// Over the whole period, as each lender counted it, or its borrower if the lender's history is missing.
    pub(crate) fn loans(&self) -> Vec<Loan> {
        let mut all = BTreeMap::<(String, String), f64>::new();
        for site in &self.sites {
            let (name, recorded, mut sum) =
                (&site.about.site, summed(&site.outline, self.span), HistoryPart::default());
            // A gap in its record is taken to be like the rest.
            sum.add(
                &recorded,
                self.seconds(self.span)
                    / self.covered(site, &recorded, &[self.span], self.span).max(1e-9),
            );
            for (guest, held) in sum
                .holders
                .iter()
                .filter_map(|(holder, held)| Some((holder.split_once('/')?.0, held)))
            {
                *all.entry((name.clone(), guest.into())).or_default() += held.node_seconds;
            }
            let unknown =
                sum.borrowed_node_seconds.into_iter().filter(|(lender, _)| !self.has(lender));
            all.extend(unknown.map(|(lender, seconds)| ((lender, name.clone()), seconds)));
        }
        let loans = all
            .into_iter()
            .filter(|((lender, borrower), seconds)| lender != borrower && *seconds > 0.0);
        loans
            .map(|((lender, borrower), seconds)| Loan {
                lender,
                borrower,
                node_hours: seconds / 3600.0,
            })
            .collect()
    }
}
