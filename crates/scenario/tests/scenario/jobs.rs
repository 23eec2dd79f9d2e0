use std::io::Write;

use sublet_scenario::{Error, Loader, TracedJob, read_jobs};

const TRACE: &str = "; Version: 2.2
2 60 -1 0 -1 -1 -1 4 -1 -1 1 1 -1 -1 -1 -1 -1 -1
1 10 -1 300 8 -1 -1 -1 -1 -1 1 1 7 -1 -1 -1 -1 -1
";

fn read(bytes: &[u8]) -> Result<Vec<TracedJob>, Error> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    read_jobs(file.path())
}

#[test]
fn a_trace_reads_the_same_gzipped_or_as_an_editor_saves_it() {
    let jobs = read(TRACE.as_bytes()).unwrap();
    let fields: Vec<_> =
        jobs.iter().map(|job| (job.submitted, job.run_time, job.cpus, job.group)).collect();
    assert_eq!(
        fields,
        [(Some(10.0), Some(300.0), Some(8), Some(7)), (Some(60.0), None, Some(4), None)]
    );
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(TRACE.as_bytes()).unwrap();
    assert_eq!(read(&packed.finish().unwrap()).unwrap(), jobs);
    let saved = format!("\u{feff}{}", TRACE.replace(' ', "\t").replace('\n', "\r\n\r\n"));
    assert_eq!(read(saved.as_bytes()).unwrap(), jobs);
}

#[test]
fn a_bad_trace_line_is_named() {
    for (from, to, words) in
        [("300 8", "300", "17 columns"), ("300", "5m", "column 4"), ("300", "nan", "column 4")]
    {
        let error = read(TRACE.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.line == Some(3) && error.message.contains(words), "{error}");
    }
}

#[test]
fn too_large_shares_and_cycles_are_named_by_their_line() {
    let cases = [
        ("{ to = 'b', kind = 'fixed', share = '140%' }", "from 0 to 100%"),
        ("{ to = 'b', kind = 'extensible', share = 0.5 }", "promised 110%"),
        ("{ from = 'c', to = 'a', kind = 'unlimited' }", "c -> a -> c is a cycle"),
    ];
    for (last, words) in cases {
        let text = format!(
            "grid.sites = 1\nagreement = [\n{{ to = 'a', kind = 'fixed', share = 0.6 }},\n\
             {{ from = 'a', to = 'c', kind = 'unlimited' }},\n{last}]"
        );
        let error = Loader::new().parse(&text, "grid.toml").unwrap_err();
        assert!(error.line == Some(5) && error.message.contains(words), "{error}");
    }
}
