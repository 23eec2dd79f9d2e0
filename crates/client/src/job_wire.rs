//! Jobs and their states, to and from their messages. Whatever is read is checked.

use sublet_brokering::{Job, JobKey, LONGEST_WAIT, Phase, Refusal, Request, Waiting};
use sublet_proto::{message, v1};
use sublet_scenario::units::{Micros, Name, micros, seconds};
use sublet_scenario::{is_name, limits, quote};

use crate::wire::{FieldError, read_consumer};

const USUAL_TIME_LIMIT: f64 = 86_400.0;

/// A site's, a pool's or a job's.
pub fn read_name(field: &'static str, text: &str) -> Result<Name, FieldError> {
    let fault = || {
        format!(
            "{} is not a name of up to {} letters, digits, - and _",
            quote(text),
            limits::NAME_BYTES
        )
    };
    if is_name(text) { Ok(text.into()) } else { Err((field, fault())) }
}

/// The organisation of a consumer, and an id.
pub fn read_key(consumer: &str, id: &str) -> Result<JobKey, FieldError> {
    Ok((read_consumer(consumer)?.organisation().into(), read_name("id", id)?))
}

/// What a job asks for.
pub fn read_job(job: Option<v1::Job>) -> Result<Request, FieldError> {
    let job = job.unwrap_or_default();
    let consumer = read_consumer(&job.consumer)?;
    if !(1..=limits::DEMAND).contains(&job.cpus) {
        return Err(("cpus", format!("{} is not from 1 to {}", job.cpus, limits::DEMAND)));
    }
    let time_limit = match job.time_limit_seconds {
        0.0 => USUAL_TIME_LIMIT,
        limit @ limits::SHORTEST_TIME..=limits::LONGEST_TIME => limit,
        limit => {
            return Err(("time_limit_seconds", format!("{limit} is not from 1 ms to 100 years")));
        }
    };
    let pool = (!job.pool.is_empty()).then(|| read_name("pool", &job.pool)).transpose()?;
    let (cpus, memory, gpus) = (job.cpus, job.memory_bytes, job.gpus);
    Ok(Request { consumer, cpus, time_limit: micros(time_limit), memory, gpus, pool })
}

/// The inverse of that.
pub fn write_job(job: &Request) -> v1::Job {
    message!(v1::Job {
        consumer: job.consumer.to_string(),
        cpus: job.cpus,
        time_limit_seconds: seconds(job.time_limit),
        memory_bytes: job.memory,
        gpus: job.gpus,
        pool: job.pool.as_deref().unwrap_or("").into(),
    })
}

/// For how long a job may wait.
pub fn read_wait(wait: f64) -> Result<Micros, FieldError> {
    match (0.0..=seconds(LONGEST_WAIT)).contains(&wait) {
        true => Ok(micros(wait)),
        false => Err(("wait_seconds", format!("{wait} is not from 0 to 30 days"))),
    }
}

/// All but the site's address.
pub fn write_status(key: &JobKey, job: &Job, own: &str, now: Micros) -> v1::JobStatus {
    let (pool, counted_cpus) = job.course.place.clone().unwrap_or_default();
    message!(v1::JobStatus {
        id: key.1.to_string(),
        job: Some(write_job(&job.request)),
        state: job.phase.name().into(),
        site: if let Phase::Moved(site) = &job.phase { site.to_string() } else { own.into() },
        pool: pool.to_string(),
        counted_cpus,
        borrowed: job.course.borrowed > 0,
        submitted_micros: job.course.submitted,
        waited_seconds: seconds(job.waited(now)),
        ran_seconds: seconds(job.ran(now)),
        seconds_left: job.left(now).map(seconds),
        dispatches: job.course.dispatches,
    })
}

/// A job as an order to take it.
pub fn write_waiting(job: &Waiting) -> v1::JobStatus {
    message!(v1::JobStatus {
        id: job.id.to_string(),
        job: Some(write_job(&job.request)),
        state: Phase::Waiting.name().into(),
        site: job.site.to_string(),
        submitted_micros: job.submitted,
        waited_seconds: seconds(job.waited),
        seconds_left: Some(seconds(job.left)),
        dispatches: job.dispatches,
    })
}

/// The inverse of that, whatever its state.
pub fn read_waiting(status: Option<v1::JobStatus>) -> Result<Waiting, FieldError> {
    let status = status.unwrap_or_default();
    let span = |time: f64| micros(time.max(0.0).min(2.0 * seconds(LONGEST_WAIT)));
    Ok(Waiting {
        id: read_name("id", &status.id)?,
        request: read_job(status.job)?,
        site: read_name("site", &status.site)?,
        submitted: status.submitted_micros,
        dispatches: status.dispatches.min(u32::MAX / 2),
        waited: span(status.waited_seconds),
        left: span(status.seconds_left.unwrap_or(0.0)),
    })
}

/// Whether a site with a job in this state lets no other start its id.
pub fn keeps_id(status: &v1::JobStatus) -> bool {
    !matches!(&*status.state, "moved" | "expired" | "refused")
}

/// Whether it has yet to run, and still may.
pub fn is_pending(status: &v1::JobStatus) -> bool {
    matches!(&*status.state, "waiting" | "starting")
}

/// A site's answer to `StartJob`, from whether the call brought the job, and the job as it now is.
pub fn write_start(
    outcome: Result<bool, Refusal>,
    status: Option<v1::JobStatus>,
) -> v1::StartJobResponse {
    let reason =
        |rule: &str, detail: String| Some(message!(v1::Reason { rule: rule.into(), detail }));
    match (outcome, status.as_ref().map_or("running", |status| &status.state)) {
        (Ok(new), "running") => {
            message!(v1::StartJobResponse { started: true, repeat: !new, status })
        }
        (Ok(new), "waiting" | "starting" | "moved") => {
            message!(v1::StartJobResponse { repeat: !new, status })
        }
        (Ok(_), "expired" | "refused") => message!(v1::StartJobResponse {
            refusal: reason("full", "it could not borrow the nodes after all".into())
        }),
        (Ok(_) | Err(Refusal::Ended), _) => {
            message!(v1::StartJobResponse { started: true, repeat: true, ended: true, status })
        }
        (Err(why), _) => message!(v1::StartJobResponse {
            refusal: reason(why.rule(), why.to_string()),
            status: status.filter(|_| matches!(why, Refusal::Elsewhere(_) | Refusal::Waiting)),
        }),
    }
}

/// Counts one site's refusal among others.
pub fn add_refusal(
    all: &mut Vec<v1::Shortfall>,
    site: &str,
    v1::Reason { rule, detail, .. }: v1::Reason,
) {
    match all.iter_mut().find(|shortfall| shortfall.rule == rule) {
        Some(known) => known.sites += 1,
        None => all.push(message!(v1::Shortfall { rule, sites: 1, site: site.into(), detail })),
    }
}

/// Where a job is, or is to be asked for.
pub fn place_of(status: &v1::JobStatus) -> v1::Candidate {
    message!(v1::Candidate { site: status.site.clone(), address: status.address.clone() })
}

/// Whether a broker advised a site for the CPUs that it has free. If they are gone, another may still have some.
pub fn was_said_free(site: &v1::Candidate) -> bool {
    site.borrow_cpus == 0 && site.free_cpus > 0
}

/// The same site, once it is known to have none.
pub fn as_borrower(mut site: v1::Candidate) -> v1::Candidate {
    site.free_cpus = 0;
    site
}
