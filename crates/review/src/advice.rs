//! What `advise` would change, as a diff of each site's file.

use std::collections::BTreeMap;

use sublet_evaluator::{Objective, Options, Search, advise};
use sublet_results::Advised;
use sublet_scenario::with_settings;

use crate::period::thinned;
use crate::{Error, History};

/// The search plays its load a hundred times, so it gets a sample of about this many changes.
const MOST_CHANGES: f64 = 30_000.0;

/// With the reasons to trust it less.
pub(crate) fn of(
    history: &History,
    has_jobs: bool,
    is_fair: bool,
    options: &Options,
) -> Result<(Advised, Vec<String>), Error> {
    let changes: f64 =
        history.sites.iter().flat_map(|site| &site.parts).map(|part| part.changes).sum();
    let stretches =
        thinned(&history.stretches, if has_jobs { 1.0 } else { MOST_CHANGES / changes });
    let ((source, _folder), mut search) = (history.source(&stretches)?, Search::default());
    (search.objective, search.fair) =
        (if has_jobs { Objective::Wait } else { Objective::Mean }, is_fair);
    let (_, moved) = crate::merge::merged(history)?;
    // A change to each site's `[policy]` also reaches the keys in which their files differ.
    let load = |settings: &[String]| {
        let reaching = moved.iter().flat_map(|(site, key)| {
            let same = settings
                .iter()
                .filter(move |setting| setting.starts_with(&format!("policy.{key}=")));
            same.map(move |setting| format!("site.{site}.{setting}"))
        });
        source.load_with(&Vec::from_iter(reaching.chain(settings.iter().cloned())))
    };
    let mut advice = advise(load, &search, options).map_err(Error::failed)?;
    for about in history.sites.iter().map(|site| &site.about) {
        let hidden = about.overridden_keys.iter().filter(|key| {
            advice.settings.iter().any(|setting| setting.starts_with(&format!("{key}=")))
        });
        advice.warnings.extend(hidden.map(|key| {
            format!(
                "{} is started with --set {key}, which overrides its file; change that too",
                about.site
            )
        }));
    }
    let [before, after] =
        [&advice.baseline, &advice.best].map(|prediction| search.objective.of(prediction));
    let diff = diff(history, &advice.settings);
    Ok((
        Advised { settings: advice.settings, objective: search.objective, before, after, diff },
        advice.warnings,
    ))
}

/// Sites that share a file get one diff. A reader who may not see a file gets that of its excerpt.
fn diff(history: &History, settings: &[String]) -> String {
    let mut files = BTreeMap::<(&str, &str), Vec<&str>>::new();
    for about in
        history.sites.iter().map(|site| &site.about).filter(|about| history.is_about(&about.site))
    {
        let file = if about.file.is_empty() {
            ("excerpt.toml", &*about.scenario)
        } else {
            (&*about.file_name, &*about.file)
        };
        files.entry(file).or_default().push(&about.site);
    }
    let one = |((name, text), sites): (&(&str, &str), &Vec<&str>)| {
        let is_for_it = |setting: &&String| {
            setting
                .strip_prefix("site.")
                .and_then(|rest| rest.split('.').next())
                .is_none_or(|site| sites.contains(&site))
        };
        let changed =
            with_settings(text, &Vec::from_iter(settings.iter().filter(is_for_it).cloned()))?;
        let name =
            if files.len() > 1 { format!("{}/{name}", sites[0]) } else { (*name).to_owned() };
        let lines = similar::TextDiff::from_lines(*text, &changed);
        Some(lines.unified_diff().context_radius(2).header(&name, &name).to_string())
    };
    files.iter().filter(|_| !settings.is_empty()).filter_map(one).collect()
}
