//! The nodes of one pool at every site, numbered in order of site and name.

use std::ops::Range;

use sublet_scenario::{Pool, Scenario};

pub type NodeId = u32;

/// Sites are known by their places in the scenario.
#[derive(Debug, Clone)]
pub struct Layout<'a> {
    pub scenario: &'a Scenario,
    pools: Vec<Option<&'a Pool>>,
    /// Of each site's first node, and then of none.
    starts: Vec<NodeId>,
}

impl<'a> Layout<'a> {
    pub fn new(scenario: &'a Scenario, pool: &str) -> Self {
        let pools: Vec<_> = scenario.sites.iter().map(|site| site.pool(pool)).collect();
        let mut starts = vec![0];
        for pool in &pools {
            starts
                .push(starts[starts.len() - 1] + pool.map_or(0, |pool| pool.nodes.len() as NodeId));
        }
        Self { scenario, pools, starts }
    }

    pub fn sites(&self) -> usize {
        self.pools.len()
    }

    pub fn pool(&self, site: usize) -> Option<&'a Pool> {
        self.pools[site]
    }

    pub fn all(&self) -> Range<NodeId> {
        0..self.starts[self.sites()]
    }

    pub fn nodes_of(&self, site: usize) -> Range<NodeId> {
        self.starts[site]..self.starts[site + 1]
    }

    pub fn site_of(&self, node: NodeId) -> usize {
        self.starts.partition_point(|start| *start <= node) - 1
    }

    pub fn find(&self, site: usize, name: &str) -> Option<NodeId> {
        let index = self.pools[site]?.nodes.binary_search_by(|known| known.as_str().cmp(name));
        Some(self.starts[site] + index.ok()? as NodeId)
    }

    pub fn name(&self, node: NodeId) -> &'a str {
        let site = self.site_of(node);
        self.pools[site].map_or("", |pool| &pool.nodes[(node - self.starts[site]) as usize])
    }
}
