//! Logs of jobs, in each scheduler's format.

use sublet_scenario::{Error, JobLog, Loader, Recorded, read_jobs};

use crate::{assert_reads, assert_refused};

const NOON: u32 = 1_780_315_200;
/// Each job's id, its submission, start and end in hours after `NOON`, and its CPUs.
const JOBS: [[u32; 5]; 3] = [[1, 0, 0, 4, 2], [2, 1, 2, 4, 6], [3, 2, 2, 3, 4]];
/// Theirs: 8, 12 and 4 CPU-hours, in 4 hours.
const MEAN: f64 = 6.0;

fn lines(line: impl Fn(u32, [u32; 3], u32) -> String) -> String {
    let line = |[id, submit, start, end, cpus]: [u32; 5]| {
        line(id, [submit, start, end].map(|hour| NOON + 3600 * hour), cpus) + "\n"
    };
    JOBS.map(line).concat()
}

fn date(seconds: u32) -> String {
    format!("2026-06-01T{}:00:00", 12 + (seconds - NOON) / 3600)
}

fn read(text: &str) -> Result<Recorded, Error> {
    crate::read("log.txt", text, |_| ())
}

fn log_of(text: &str) -> JobLog {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    JobLog::read(file.path(), "UTC").unwrap()
}

fn sacct() -> String {
    let line = |id, times: [u32; 3], cpus| format!("{id}|{}|{cpus}", times.map(date).join("|"));
    format!("JobID|Submit|Start|End|AllocCPUS\n{}", lines(line))
}

fn pbs(cpus: fn(u32) -> String) -> String {
    lines(|id, [submit, start, end], count| {
        let (stamp, cpus) = ("06/01/2026 12:00:00", cpus(count));
        let fields = format!("user=u queue=q ctime={submit} etime={submit} start={start} {cpus}");
        format!(
            "{stamp};Q;{id}.h;queue=q\n{stamp};S;{id}.h;{fields}\n{stamp};E;{id}.h;{fields} end={end}"
        )
    })
}

fn grid_engine(per_second: u64, task: &str) -> String {
    lines(|id, times, slots| {
        let times = times.map(|time| (u64::from(time) * per_second).to_string()).join(":");
        let usage = ":0".repeat(20);
        format!(
            "q:n:g:u:name:{id}:sge:0:{times}{usage}:NONE:d:smp:{slots}:0:1.0:0.0:0.0:-l h_rt=18000:0.0:{task}:0.0:0:0"
        )
    })
}

#[test]
fn the_same_jobs_read_alike_in_every_format() {
    let fixed = |id, times: [u32; 3], cpus| {
        let times = times.map(date).join(" ");
        format!("{id:<4} {:>5} {times} {cpus:>9} \n{id}.b+ {:5} {times} {cpus:>9} ", "a b", "")
    };
    let rule = [4, 5, 19, 19, 19, 9].map(|width| "-".repeat(width)).join(" ");
    let fixed_header = format!(
        "{:4} {:>5} {:>19} {:>19} {:>19} AllocCPUS",
        "UID", "Name", "Submit", "Start", "End"
    );
    let fixed = format!("{fixed_header}\n{rule} \n{}", lines(fixed))
        .replacen("UID ", "JobID", 1)
        .replacen("  Name", " Name", 1);
    let elapsed = |id, [submit, start, end]: [u32; 3], cpus| {
        format!("{id}|a|b|{submit}|{start}|0{}:00:00|billing=1,cpu={cpus}", (end - start) / 3600)
    };
    let swf = |id, [submit, start, end]: [u32; 3], cpus| {
        format!(
            "{id} {} {} {} {cpus}{}",
            submit - NOON,
            start - submit,
            end - start,
            " -1".repeat(13)
        )
    };
    for text in [
        sacct(),
        sacct().repeat(2),
        sacct().replace('\n', "\r") + "End of report",
        grid_engine(1, "NONE").replace('\n', "\r"),
        sacct().replace('|', ","),
        sacct().replace('|', "  "),
        fixed,
        format!("JobID|JobName|Submit|Start|Elapsed|AllocTRES\n{}", lines(elapsed)),
        pbs(|cpus| format!("Resource_List.ncpus={cpus}")),
        pbs(|cpus| format!("exec_host=a/0+b/0 exec_vnode=(a:ncpus={0})+(b:ncpus={0})", cpus / 2)),
        pbs(|cpus| format!("exec_host=a/0*{}+b/1", cpus - 1)),
        pbs(|cpus| format!("Resource_List.ncpus=1 exec_host=a/1-{},9", cpus - 1)),
        pbs(|cpus| format!("Resource_List.nodes=2:ppn={}", cpus / 2)),
        pbs(|cpus| format!("Resource_List.ncpus={cpus}"))
            + &pbs(|_| "exec_host=a/0".into()).replace(".h;", "[].h;"),
        format!("# Version: 8.1.9\n#\n{}", grid_engine(1, "NONE")),
        grid_engine(1000, "NONE"),
        grid_engine(1, "1.n7") + &grid_engine(1, "NONE"),
        format!("; UnixStartTime: {NOON}\n{}", lines(swf)),
    ] {
        let read = read(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let read = assert_reads(Ok(read), MEAN, &[]).recording;
        assert_eq!((&*read.first, read.reading.rows_used), ("2026-06-01T12:00:00Z", 3), "{text}");
        let waits = Vec::from_iter(log_of(&text).jobs.iter().map(|job| job.waited));
        assert_eq!(waits, [0.0, 3600.0, 0.0].map(Some), "{text}");
    }
}

#[test]
fn with_no_header_sacct_is_read_only_if_its_columns_are_plain() {
    let bare = sacct().split_once('\n').unwrap().1.to_owned();
    assert_reads(read(&bare), MEAN, &["no header"]);
    assert_reads(read(&bare.replace('|', " ")), MEAN, &["no header"]);
    assert_refused(read(&bare.replace('\n', "|1\n")), "has no header");
    let end_first =
        lines(|id, [_, start, end], cpus| format!("{id}|{}|{}|{cpus}", date(end), date(start)));
    assert_refused(read(&end_first), "has no header");
}

#[test]
fn a_job_that_still_runs_counts_up_to_the_last_time_in_the_file() {
    let running = sacct().replacen(&date(NOON + 4 * 3600), "Unknown", 1);
    assert_reads(read(&running), MEAN, &["1 job(s) were still running"]);
    assert_reads(read(&(running.clone() + &sacct())), MEAN, &[]);
    let limited = running.replace('\n', "|02:00:00\n").replacen("02:00:00", "Timelimit", 1);
    assert_reads(read(&limited), 20.0 / 3.0, &["still running"]);
    let whole = pbs(|cpus| format!("Resource_List.ncpus={cpus}"));
    let unended =
        String::from_iter(whole.split_inclusive('\n').filter(|it| !it.contains(";E;1.h")));
    assert_reads(read(&unended), MEAN, &["still running"]);
}

#[test]
fn a_held_job_needs_nothing_until_it_is_released() {
    let line = |id, [submit, start, end]: [u32; 3], cpus| {
        format!("{id}|{NOON}|{submit}|{start}|{end}|{cpus}")
    };
    let text = format!(
        "JobID|Submit|Eligible|Start|End|AllocCPUS\n{}4|{NOON}|Unknown|None|{NOON}|9\n",
        lines(line)
    );
    let held = assert_reads(read(&text), MEAN, &[]).recording;
    assert_eq!(held.steps, read(&sacct()).unwrap().recording.steps);
    assert_eq!(Vec::from_iter(held.reading.rows_dropped), [("jobs that never started", 1)]);
}

#[test]
fn a_change_of_the_clocks_is_resolved_or_reported() {
    let night = |elapsed: &str| {
        let job = "1|2026-10-25T02:45:00|2026-10-25T02:15:00|3";
        format!("JobID|Start|End|AllocCPUS|{elapsed}\n{job}|00:30:00\n2|1792886400|1792893600|1|\n")
    };
    let in_oslo = crate::read("log", &night("Note"), |trace| trace.timezone = "Europe/Oslo".into());
    assert_reads(in_oslo, 1.75, &["daylight saving repeats"]);
    assert_reads(read(&night("Note")), 1.0, &["name the log's --timezone"]);
    assert_reads(read(&night("Elapsed")), 3.5 / 3.25, &["Elapsed counts"]);
}

#[test]
fn an_old_job_that_ran_into_the_log_is_warned_of_until_it_is_cut_off() {
    let job = |id: u32, start: u32, end: u32| format!("{id}|{start}|{end}|1\n");
    let recent = (1..9).map(|id| job(id, NOON + 3600 * id, NOON + 3600 * id + 600));
    let text = format!(
        "JobID|Start|End|NCPUS\n{}{}",
        job(0, NOON - 40 * 86_400, NOON),
        String::from_iter(recent)
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log"), &text).unwrap();
    let scenario = "demand.a = { trace = 'log', per_node = 1 }
        site = [{ name = 's', nodes = 4, workload = [{ name = 'x', demand = 'a' }] }]";
    let warnings =
        |loader: Loader| loader.parse(scenario, folder.path().join("f")).unwrap().warnings;
    for said in [warnings(Loader::new()), read(&text).unwrap().warnings] {
        assert!(
            said.concat().contains("first 40d, which")
                && said[0].ends_with("--from 2026-06-01T12:00:00Z"),
            "{said:?}"
        );
    }
    assert_eq!(warnings(Loader::new().from("2026-06-01T12:00:00Z")), [""; 0]);
}

fn swf_line(id: u32, submit: i32, run_time: u32, status: u32) -> String {
    format!("{id} {submit} 0 {run_time} 2 -1 -1 2 -1 -1 {status}{}\n", " -1".repeat(7))
}

#[test]
fn a_job_that_ran_in_parts_counts_once() {
    let parts = swf_line(1, 0, 70, 2) + &swf_line(1, -1, 20, 2) + &swf_line(1, -1, 10, 3);
    let whole = swf_line(1, 0, 100, 1);
    for text in [whole.clone() + &parts, parts.clone() + &whole, parts] {
        assert_eq!(assert_reads(crate::read("a.swf", &text, |_| ()), 2.0, &[]).duration, 100.0);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        assert_eq!(
            Vec::from_iter(read_jobs(&file).unwrap().iter().map(|it| it.run_time)),
            [Some(100.0)]
        );
    }
}

#[test]
fn logs_line_up_by_their_stated_starts_if_all_have_one() {
    let shared = |headers: [&str; 2]| {
        let folder = tempfile::tempdir().unwrap();
        for (name, header) in ["a.swf", "b.swf"].into_iter().zip(headers) {
            std::fs::write(
                folder.path().join(name),
                format!("{header}\n{}", swf_line(1, 0, 100, 1)),
            )
            .unwrap();
        }
        let scenario = "align_traces = 'clock'
            demand = { a = { trace = 'a.swf', per_node = 1 }, b = { trace = 'b.swf', per_node = 1 } }
            site = [{ name = 's', nodes = 4, workload = [{ name = 'x', demand = 'a' }, { name = 'y', demand = 'b' }] }]";
        Loader::new().parse(scenario, folder.path().join("f")).unwrap().recordings.unwrap().duration
    };
    assert_eq!(shared(["; UnixStartTime: 1700000000", ";UnixStartTime:1700000030"]), 70.0);
    assert_eq!(shared(["; UnixStartTime: 1700000000", ""]), 100.0);
}

#[test]
fn a_record_that_is_cut_short_is_refused_by_its_line() {
    let whole = grid_engine(1, "NONE");
    assert_refused(read(&whole[..whole.len() - 60]), "log.txt:3");
    let whole = pbs(|cpus| format!("Resource_List.ncpus={cpus}"));
    assert_refused(read(&whole[..whole.len() - 16]), "log.txt:9");
}

#[test]
fn elapsed_says_how_long_a_job_has_really_run() {
    let log = |rows: &str| {
        read(&format!("JobID|Start|End|Elapsed|AllocCPUS\n1|{NOON}|{}|01:00|1\n{rows}", NOON + 60))
    };
    assert_reads(log(&format!("2|{NOON}|{}|00:30|4\n", NOON + 600)), 3.0, &[]);
    assert_reads(log(&format!("2|{}|Unknown|03:00|5\n", NOON + 60)), 4.0, &["still running"]);
}

#[test]
fn steps_are_known_without_ids_and_a_changed_header_is_refused() {
    let run = format!("{NOON}|{}", NOON + 60);
    assert_reads(
        read(&format!("User|Start|End|ReqCPUS|AllocTRES\nu|{run}|1|cpu=8\n|{run}|1|cpu=8\n")),
        8.0,
        &[],
    );
    assert_refused(
        read(&(sacct() + &sacct().replace("Submit|Start", "Start|Submit"))),
        "other columns",
    );
}
