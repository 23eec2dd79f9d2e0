//! What happened, against the model and against no sharing.

use sublet_evaluator::{Figures, Options, predict};
use sublet_results::Review;
use sublet_scenario::format_seconds;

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
        let advise = || {
            questions
                .advice
                .then(|| advice::of(self, has_jobs, questions.fair, &options))
                .transpose()
        };
        let ((replayed, alone), advice) =
            rayon::join(|| rayon::join(|| model(&scenario), || model(&without)), advise);
        let (replayed, alone, (advice, doubts)) = (replayed?, alone?, advice?.unzip());
        let mut measured = measured::figures(self, &scenario, self.span);
        measured::add_waits(&mut measured, self, &scenario);

        let (seconds, mut loans, mut warnings) =
            (self.seconds(self.span), self.loans(), self.warnings.clone());
        let replayed_share =
            self.stretches.iter().map(|stretch| self.seconds(*stretch)).sum::<f64>() / seconds;
        let observed_only = self.note_doubts(&mut warnings);
        let stranger = loans
            .iter()
            .flat_map(|loan| [&loan.lender, &loan.borrower])
            .find(|site| !self.has(site))
            .cloned();
        let mut parted = Vec::new();
        if let Some(site) = &stranger {
            warnings.push(format!("without the history of {site}, the model lacks the trade with it, and cannot be held against what happened"));
        } else {
            let waits = if observed_only { &alone } else { &replayed };
            parted = partings::of_workloads(self, &measured, [&replayed, waits], seconds);
            parted.extend(partings::of_days(
                self,
                &scenario,
                &options,
                measured.costs.total - measured.costs.operating,
            ));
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
        let shared = if observed_only && stranger.is_none() { &replayed } else { &measured };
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
            saved: (alone.costs.total - shared.costs.total) * seconds,
            agrees: stranger.is_none().then_some(parted.is_empty()),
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
            if whole - sum.seconds > NOTICED_GAP * whole {
                let gap = format_seconds((whole - sum.seconds).ceil());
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
