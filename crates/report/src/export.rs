//! A report as separate files.

use crate::Report;

impl Report {
    /// Each table and series as CSV and each plot as SVG, with the name of its file.
    pub fn files(&self) -> impl Iterator<Item = std::io::Result<(String, Vec<u8>)>> {
        let tables = self.tables.iter().chain(&self.series);
        // Each of several workloads may have a table of one kind.
        let mut seen = std::collections::BTreeMap::new();
        let tables = tables.map(move |table| {
            let nth = *seen.entry(table.name).and_modify(|count| *count += 1).or_insert(1);
            Ok((
                if nth == 1 {
                    format!("{}.csv", table.name)
                } else {
                    format!("{}-{nth}.csv", table.name)
                },
                table.csv()?,
            ))
        });
        let plots = self
            .leads
            .iter()
            .flat_map(|lead| &lead.plot)
            .chain(&self.plots)
            .map(|plot| Ok((format!("{}.svg", plot.name), plot.svg()?.into())));
        tables.chain(plots)
    }
}
