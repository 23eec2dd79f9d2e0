//! A report as separate files.

use crate::Report;

impl Report {
    /// Each table and series as CSV and each plot as SVG, with the name of its file.
    pub fn files(&self) -> impl Iterator<Item = std::io::Result<(String, Vec<u8>)>> {
        let tables = self.tables.iter().chain(&self.series);
        let tables = tables.map(|table| Ok((format!("{}.csv", table.name), table.csv()?)));
        let plots =
            self.plots.iter().map(|plot| Ok((format!("{}.svg", plot.name), plot.svg()?.into())));
        tables.chain(plots)
    }
}
