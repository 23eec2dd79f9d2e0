//! Faults during a validation: when they come, and what they cost.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::v1;
use sublet_results::Fault;
use sublet_scenario::{Scenario, format_seconds};
use tokio::time::{sleep, sleep_until};

use crate::Error;
use crate::federation::Federation;
use crate::play::SiteReadings;
use crate::standing::Testbed;

/// Beyond the grace, for sites to find each other again.
const HEALING: Duration = Duration::from_secs(30);

/// Gives them in order of time.
pub(crate) fn check(
    faults: &[Fault],
    testbed: &Testbed,
    duration: f64,
) -> Result<Vec<Fault>, Error> {
    let (mut faults, mut ends) = (faults.to_vec(), BTreeMap::new());
    faults.sort_by(|a, b| a.at.total_cmp(&b.at));
    for fault @ Fault { kind, service, at, .. } in &faults {
        testbed.check_fault(*kind, service)?;
        let which = format!("the {kind} of {service} at {}", format_seconds(*at));
        if *at >= duration {
            return Err(Error::Mismatch(format!(
                "{which} is past the end of the run; lengthen --duration"
            )));
        }
        if ends.insert(service, fault.end(duration)).is_some_and(|end| end >= *at) {
            return Err(Error::Mismatch(format!(
                "{which} comes before its last fault is over; give that a shorter +LENGTH"
            )));
        }
    }
    Ok(faults)
}

/// `began` is model time 0. Each fault is mended by the end.
pub(crate) async fn inflict(
    faults: &[Fault],
    testbed: &Testbed,
    began: Instant,
    duration: f64,
    speedup: f64,
) -> Result<(), Error> {
    let until = |time: f64| sleep_until((began + Duration::from_secs_f64(time / speedup)).into());
    let in_turn = async |service: &crate::standing::Service| {
        for fault in faults.iter().filter(|fault| {
            testbed.service(&fault.service).is_ok_and(|target| target.label == service.label)
        }) {
            until(fault.at).await;
            testbed.inflict(fault.kind, &fault.service).await?;
            until(fault.end(duration)).await;
            testbed.mend(&fault.service).await?;
        }
        Ok(())
    };
    try_join_all(testbed.services.iter().map(in_turn)).await.map(drop)
}

/// Per second of the run.
pub(crate) fn unheard_cost(
    scenario: &Scenario,
    readings: &[SiteReadings],
    duration: f64,
    speedup: f64,
) -> f64 {
    let costs = scenario.sites.iter().zip(readings).flat_map(|(site, site_readings)| {
        site.workloads.iter().map(|workload| {
            workload.penalty * site_readings.unheard.get(&workload.name).unwrap_or(&0.0)
        })
    });
    costs.sum::<f64>() * speedup / duration
}

fn agree(accounts: &[v1::GetAccountsResponse]) -> bool {
    let mut gaps = BTreeMap::<_, f64>::new();
    for (site, peer) in
        accounts.iter().flat_map(|site| site.peers.iter().map(move |peer| (&site.site, peer)))
    {
        *gaps.entry((site, &peer.peer, &peer.pool)).or_default() += peer.lent_node_seconds;
        *gaps.entry((&peer.peer, site, &peer.pool)).or_default() -= peer.borrowed_node_seconds;
    }
    gaps.values().all(|gap| gap.abs() < 1e-3)
}

/// Ends every demand, since the accounts of an open lease differ by when each was read.
pub(crate) async fn accounts_come_to_agree(
    federation: &Federation,
    scenario: &Scenario,
    seed: u64,
    speedup: f64,
) -> Result<bool, Error> {
    federation.release(seed, speedup).await?;
    let grace = scenario.sites.iter().map(|site| site.daemon.grace).fold(0.0, f64::max);
    let deadline = Instant::now() + Duration::from_secs_f64(grace) + HEALING;
    while Instant::now() < deadline {
        if agree(&federation.each(async |site| site.accounts().await).await?) {
            return Ok(true);
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(false)
}

#[test]
fn accounts_agree_only_if_each_borrower_has_its_lenders_figure() {
    use sublet_proto::message;
    let site = |site: &str, peer: &str, lent_node_seconds, borrowed_node_seconds| {
        let peers = vec![message!(v1::PeerAccount {
            peer: peer.into(),
            lent_node_seconds,
            borrowed_node_seconds
        })];
        message!(v1::GetAccountsResponse { site: site.into(), peers })
    };
    assert!(agree(&[site("a", "b", 5.0, 2.0), site("b", "a", 2.0, 5.0)]));
    assert!(!agree(&[site("a", "b", 5.0, 2.0), site("b", "a", 5.0, 2.0)]));
}
