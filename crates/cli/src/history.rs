//! `export` and `review`.

use sublet_client::Site;
use sublet_review::{History, Period, Questions, Sources};

use crate::args::{Export, Histories, Review};
use crate::failure::Failure;
use crate::operate::serving;
use crate::output::{Output, warn};
use crate::plan::predicting;

impl Histories {
    /// A sample is for a review, which needs a site's peers too.
    async fn fetch(&self, sample: Option<u64>) -> Result<History, Failure> {
        let tls = self.certificates.load()?;
        let sources = match (&self.registry, tls.as_ref()) {
            (Some(registry), tls) => Sources::in_registry(registry, tls).await?,
            (None, tls) => {
                Sources::of_site(
                    Site::connect(serving(&self.site, tls).await?, tls).await?,
                    sample.is_some(),
                    tls,
                )
                .await?
            }
        };
        Ok(sources
            .fetch(
                &Period { from: self.from.clone(), to: self.to.clone(), last: self.last },
                sample,
            )
            .await?)
    }
}

pub async fn export(args: Export, output: Output) -> Result<(), Failure> {
    let history = args.histories.fetch(None).await?;
    warn(&history.warnings());
    warn(history.stranger().map(|site| format!("there was trade with {site}, which is not in the export, so `predict` will not show it")).as_slice());
    output.files(history.export(&args.out)?)
}

pub async fn review(args: Review, output: Output) -> Result<(), Failure> {
    args.artifacts.check()?;
    let history = args.histories.fetch(Some(args.max_changes)).await?;
    let review = predicting(|| history.review(Questions { advice: true, fair: args.fair }))?;
    warn(&review.warnings);
    let (report, mut result) = (sublet_report::review(&review), serde_json::json!(review));
    args.artifacts.write(&report, &review.warnings)?;
    result["version"] = env!("CARGO_PKG_VERSION").into();
    output.show(&result, || &report)
}
