//! What happened, against the model and against no sharing.

use sublet_evaluator::{Figures, Options, predict};
use sublet_results::Review;
use sublet_scenario::{Scenario, format_seconds};

use crate::fetch::OUTLINE;
use crate::history::{summed, timeline};
use crate::{Error, History, advice, measured, partings, written};

/// A site that has no record of more than this share of the period is named.
const NOTICED_GAP: f64 = 0.01;

/// What a review is to find, beyond its figures.
#[derive(Debug, Clone, Copy, Default)]
pub struct Questions {
    pub advice: bool,
    /// The advice may leave no site worse off than alone.
    pub fair: bool,
}

impl History {
    pub fn review(&self, questions: Questions) -> Result<Review, Error> {
        let ((source, _folder), options) = (self.source(&self.stretches)?, Options::default());
        let scenario = source
            .load_with(&[])
            .map_err(|error| Error::Failed(format!("the history cannot be replayed: {error}")))?;
        let model =
            |scenario| predict(scenario, &options).map(|it| it.figures).map_err(Error::failed);
        let (without, has_jobs) = (scenario.alone(), scenario.has_jobs());
        let stranger = self.stranger();
        let wants_advice = questions.advice && stranger.is_none();
        let advise = || {
            wants_advice.then(|| advice::of(self, has_jobs, questions.fair, &options)).transpose()
        };
        let ((replayed, alone), advice) =
            rayon::join(|| rayon::join(|| model(&scenario), || model(&without)), advise);
        let (replayed, alone, (advice, doubts)) = (replayed?, alone?, advice?.unzip());
        let mut measured = measured::figures(self, &scenario, self.span);
        measured::add_waits(&mut measured, self, &scenario);

        let (seconds, mut loans, mut warnings) =
            (self.seconds(self.span), self.loans(), self.warnings());
        let replayed_share =
            self.stretches.iter().map(|stretch| self.seconds(*stretch)).sum::<f64>() / seconds;
        let observed_only = self.note_doubts(&mut warnings);
        self.note_departures(&scenario, &mut warnings);
        let (mut parted, mut agrees) = (Vec::new(), None);
        if let Some(site) = &stranger {
            warnings.push(format!("without the history of {site}, the model lacks the trade with it, so there is no check of the model and no advice"));
        } else {
            let waits = if observed_only { &alone } else { &replayed };
            parted = partings::of_workloads(self, &measured, [&replayed, waits], &scenario);
            parted.extend(partings::of_days(
                self,
                &scenario,
                &options,
                partings::changeable(&measured.costs),
            ));
            match partings::excuse(self, &scenario).filter(|_| !parted.is_empty()) {
                Some(cause) => {
                    parted.clear();
                    warnings.push(format!("the model cannot be checked: {cause}"));
                }
                None => agrees = Some(parted.is_empty()),
            }
        }
        let is_modelled = observed_only && stranger.is_none();
        let shared =
            if is_modelled { replayed.clone() } else { measured::for_savings(self, &scenario) };
        for ((site, shared), alone) in
            measured.sites.values_mut().zip(shared.sites.values()).zip(alone.sites.values())
        {
            let saving = if loans.is_empty() && !is_modelled {
                0.0
            } else {
                alone.costs.total - shared.costs.total
            };
            (site.alone, site.saving) = (Some(alone.costs.total), Some(saving));
        }
        warnings.extend(
            parted
                .iter()
                .map(|words| format!("the measurements and the model part: {words}"))
                .chain(doubts.into_iter().flatten()),
        );
        loans.retain(|loan| self.is_about(&loan.lender) || self.is_about(&loan.borrower));
        let [measured, replayed, alone] =
            [measured, replayed, alone].map(|figures| self.of_subject(figures));
        let outlines = self
            .sites
            .iter()
            .filter(|site| self.is_about(&site.about.site))
            .map(|site| &site.outline[..]);
        Ok(Review {
            name: scenario.name.clone(),
            site: self.subject.clone(),
            from: written(self.span[0]),
            to: written(self.span[1]),
            seconds,
            replayed_share,
            observed_only,
            saved: measured.sites.values().fold(0.0, |sum, site| sum + site.saving.unwrap_or(0.0))
                * seconds,
            agrees,
            is_whole: stranger.is_none(),
            partings: parted,
            timeline: timeline(&Vec::from_iter(outlines), self.span, OUTLINE, self.speedup),
            missing: self.missing.clone(),
            measured,
            replayed,
            alone,
            loans,
            advice,
            warnings,
        })
    }

    /// Says whether the sites only observed.
    fn note_doubts(&self, warnings: &mut Vec<String>) -> bool {
        let (whole, mut recorded, mut observed, mut changed) =
            (self.seconds(self.span), 0.0, 0.0, None);
        for site in &self.sites {
            let (name, sum) = (&site.about.site, summed(&site.outline, self.span));
            (recorded, observed) = (recorded + sum.seconds, observed + sum.observed_seconds);
            let gap = whole - self.covered(site, &sum, &[self.span], self.span);
            if gap > NOTICED_GAP * whole {
                let gap = format_seconds(gap.ceil());
                warnings.push(format!("{name} has no record of {gap} of the period, through which its demand is taken to have stayed as it was"));
            }
            changed = changed.max(
                Some((sum.reconfigured_micros, name))
                    .filter(|(instant, _)| *instant > self.span[0]),
            );
        }
        warnings.extend(changed.map(|(instant, site)| {
            let since = written(instant + 1_000_000);
            format!("the scenario of {site} changed in the period, and the model has only today's; review the time since with --from {since}")
        }));
        let share = observed / recorded;
        if (NOTICED_GAP..1.0 - NOTICED_GAP).contains(&share) {
            warnings.push(format!("the sites only observed for {:.0}% of the time, and what they decided then counts as if it had happened", 100.0 * share));
        }
        share > 0.5
    }

    fn note_departures(&self, scenario: &Scenario, warnings: &mut Vec<String>) {
        for (site, history) in scenario.sites.iter().zip(&self.sites) {
            let all = summed(&history.outline, self.span).workloads.into_iter();
            let gone = all.filter(|(name, sums)| {
                site.workload(name).is_none() && sums.demand_node_seconds > 0.0
            });
            warnings.extend(gone.map(|(name, sums)| {
                let hours = sums.demand_node_seconds / 3600.0;
                format!("{}/{name} needed {hours:.1} node-hours and has since left the scenario, so only its loans are counted", site.name)
            }));
        }
    }

    fn of_subject(&self, mut figures: Figures) -> Figures {
        figures.sites.retain(|name, _| self.is_about(name));
        figures
            .workloads
            .retain(|name, _| self.is_about(name.split('/').next().unwrap_or_default()));
        if let Some(site) = self.subject.as_ref().and_then(|name| figures.sites.get(name)) {
            (figures.costs, figures.jobs) = (site.costs, site.jobs.clone());
        }
        figures
    }
}
