//! What a long queue costs.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use sublet_client::{Broker, Grid, GridOptions, v1};
use sublet_proto::message;

use crate::lab::{Lab, megabytes, quantile};
use crate::{Figures, Result};

/// All that one organisation may have waiting.
const JOBS: usize = 100_000;
const CALLERS: usize = 64;
const HOUR: Duration = Duration::from_secs(3600);

/// Three sites of one CPU, which are full. The broker is then replaced, and the time taken until the next job starts.
pub async fn fill(lab: &Lab) -> Result<Figures> {
    let site = |name| {
        format!(
            "[[site]]\nname = '{name}'\nnodes = 1\nworkload = [{{ name = 'grid', jobs = true }}]\n"
        )
    };
    lab.write(
        "sublet.toml",
        &format!(
            "agreement = [{{ to = '*', kind = 'unlimited' }}]\n{}",
            ["a", "b", "c"].map(site).concat()
        ),
    )?;
    let registry = lab.serve("registry")?;
    let at = format!("--registry {}", registry.address);
    let sites =
        ["a", "b", "c"].map(|name| lab.serve(&format!("site --name {name} --data {name} {at}")));
    let (sites, broker) = (
        sites.into_iter().collect::<Result<Vec<_>>>()?,
        lab.serve(&format!("broker --name one {at}"))?,
    );
    let connection = Broker::connect(&broker.address.parse()?, None).await?;
    while connection.status().await?.capacity_cpus < 3 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let grid = Grid::new(&[registry.address.parse()?], GridOptions::default())?;
    let (job, mut first) =
        (message!(v1::Job { consumer: "physics/higgs".into(), cpus: 1 }), Vec::new());
    for id in ["x", "y", "z"] {
        first.push(
            grid.wait(&grid.queue(id, &job, HOUR).await?.status.ok_or("it was refused")?).await?,
        );
    }
    let queue =
        async |number: usize| grid.queue(&format!("analysis-2026-{number:08}"), &job, HOUR).await;
    let head = queue(0).await?.status.ok_or("it was refused")?;
    let began = Instant::now();
    let accepted = stream::iter(1..JOBS).map(queue).buffer_unordered(CALLERS);
    let accepted = accepted
        .try_fold(1, async |count, placed| Ok(count + usize::from(placed.status.is_some())))
        .await?;
    let (seconds, mut refusals) = (began.elapsed().as_secs_f64(), Vec::new());
    for number in JOBS..JOBS + 200 {
        let asked = Instant::now();
        queue(number)
            .await?
            .refusals
            .iter()
            .find(|refusal| refusal.rule == "limit")
            .ok_or("one too many was taken")?;
        refusals.push(asked.elapsed().as_secs_f64() * 1e3);
    }
    let peak = |child: &std::process::Child| megabytes(child, "VmHWM").unwrap_or(f64::NAN);
    let (first_peak, lost) = (peak(&broker.child), Instant::now());
    drop(broker);
    let next = lab.serve(&format!("broker --name two {at}"))?;
    grid.finish(&sublet_client::internal::place_of(&first[0]), "x", "physics").await?;
    grid.wait(&head).await?;
    Ok(Figures::from([
        ("waiting_jobs", accepted as f64),
        ("queued_per_second", JOBS as f64 / seconds),
        ("broker_peak_mb", first_peak.max(peak(&next.child))),
        ("site_peak_mb", sites.iter().map(|site| peak(&site.child)).fold(0.0, f64::max)),
        ("refusal_p50_ms", quantile(refusals.clone(), 0.5)),
        ("refusal_p99_ms", quantile(refusals, 0.99)),
        ("takeover_seconds", lost.elapsed().as_secs_f64()),
    ]))
}
