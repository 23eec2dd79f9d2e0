//! One self-contained HTML page.

use askama::Template;

use crate::Report;
use crate::plot::Plot;

/// A page with more is slow to open and of no use to read. An export has them all.
const MOST_PLOTS: usize = 49;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    warnings: &'a [String],
    /// Each sentence, with its picture.
    leads: Vec<(&'a str, String)>,
    plots: Vec<String>,
    plots_left_out: usize,
    version: &'a str,
}

impl Report {
    pub fn html(&self, warnings: &[String]) -> std::io::Result<String> {
        let leads = self.leads.iter().enumerate().map(|(nth, lead)| {
            let picture =
                lead.plot.as_ref().filter(|_| nth < MOST_PLOTS).map(Plot::svg).transpose()?;
            Ok((&*lead.sentence, picture.unwrap_or_default()))
        });
        let page = Page {
            leads: leads.collect::<std::io::Result<_>>()?,
            report: self,
            warnings,
            plots: self.plots.iter().take(MOST_PLOTS).map(Plot::svg).collect::<Result<_, _>>()?,
            plots_left_out: self.plots.len().saturating_sub(MOST_PLOTS),
            version: env!("CARGO_PKG_VERSION"),
        };
        page.render().map_err(askama::Error::into_io_error)
    }
}
