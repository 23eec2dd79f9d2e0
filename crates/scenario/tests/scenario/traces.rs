use sublet_scenario::{Error, Loader, Scenario};

/// Two workloads that replay `a.csv` and `b.csv`, with extra keys for the first and for the file.
fn load_pair(
    loader: &Loader,
    top: &str,
    keys: &str,
    a: &[u8],
    b: &[u8],
) -> Result<Scenario, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.csv"), a).unwrap();
    std::fs::write(folder.path().join("b.csv"), b).unwrap();
    let second = if b.is_empty() { "" } else { ", { name = 'y', demand = 'b' }" };
    let text = format!(
        "{top}\ndemand.b = {{ trace = 'b.csv', per_node = 1 }}\n\
         site = [{{ name = 's', nodes = 4, workload = [{{ name = 'x', demand = 'a' }}{second}] }}]\n\
         [demand.a]\ntrace = 'a.csv'\nper_node = 1\n{keys}"
    );
    loader.parse(&text, folder.path().join("f.toml"))
}

fn load(keys: &str, csv: &str) -> Result<Scenario, Error> {
    load_pair(&Loader::new(), "", keys, csv.as_bytes(), b"")
}

fn steps(scenario: &Scenario, demand: &str) -> Vec<(f64, u32)> {
    scenario.recordings.as_ref().unwrap().traces[demand].steps.clone()
}

#[test]
fn every_export_of_one_recording_reads_alike() {
    let iso = ["2024-03-13T12:00:00Z", "2024-03-13T12:05:00Z", "2024-03-13T12:10:00Z"];
    let rows = |[a, b, c]: [&str; 3]| format!("time,load\n{a},1.5\n{b},3\n{c},9\n");
    let dated = |date: &str| {
        rows(
            ["12:00", "12:05", "12:10"]
                .map(|t| format!("{date} {t}"))
                .each_ref()
                .map(String::as_str),
        )
    };
    let clean = rows(iso);
    let [a, b, c] = iso;
    let semicolons = clean.replace(',', ";").replace("1.5", "1,5");
    for (keys, csv) in [
        ("", clean.clone()),
        ("", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("", clean.replace(',', "\t")),
        ("", clean.replace("time,load\n", "")),
        ("", semicolons.clone()),
        ("", format!("sep=;\n{semicolons}")),
        ("", format!("2024 load report,\nExported,2024-05-01\n\n{clean}")),
        ("", clean.replace('\n', "\n\n,\n")),
        ("", clean.lines().map(|line| format!(",{line},\n")).collect()),
        ("", format!("\"Time\",\"load\"\n\"{a}\",\"1,5\"\n\"{b}\",\"3\"\n\"{c}\",\"9\"\n")),
        ("", format!("t,v\n{c},9\n{b},7\n{a},1.5\n{b},3\n")),
        ("", format!("t,v\n2024-03-13 11:00,\n{a},1.5\n2024-03-13 12:02,null\n{b},3\n{c},\n")),
        ("", rows(["1710331200", "1710331500", "1710331800"])),
        ("", rows(["1710331200000", "1710331500000", "1710331800000"])),
        ("", rows(["20240313120000", "20240313120500", "20240313121000"])),
        (
            "",
            rows([
                "2024-03-13 13:00:00+01:00",
                "2024-03-13 12:05:00 UTC",
                "2024-03-13 13:10 +0100",
            ]),
        ),
        ("", rows(["3/13/24 12:00 PM", "3/13/24 12:05 PM", "3/13/24 12:10:00 PM"])),
        ("", dated("13/03/2024")),
        ("", dated("13.03.2024")),
        ("", dated("2024/3/13")),
        ("", dated("Mar 13 2024")),
        ("timezone = 'Europe/Oslo'", clean.replace("T12", " 13").replace('Z', "")),
        ("time_format = 'spreadsheet'", rows(["45364.5", "45364.503472", "45364.506944"])),
        ("time_column = 'when'", format!("Load,When\n1.5,{a}\n3,{b}\n9,{c}\n")),
        ("", format!("load,when\n1.5,{a}\n3,{b}\n9,{c}\n")),
        ("", format!("host,time,load\nweb-1,{a},1.5\nweb-1,{b},3\nweb-1,{c},9\n")),
        ("", format!("10.0.0.1:80,{a},1.5\n10.0.0.1:80,{b},3\n10.0.0.1:80,{c},9\n")),
        ("", format!(",time,note,load\n0,{a},,1.5\n1,{b},deploy,3\n2,{c},,9\n")),
        ("", "load,timestamp\n1.5,1710331200\n3,1710331500\n9,1710331800\n".into()),
        (
            "",
            "Date,Time,load\n13.03.2024,12:00,1.5\n13.03.2024,12:05,3\n13.03.2024,12:10,9\n".into(),
        ),
        ("", format!("{clean}Total,13.5\nAverage,4.5\n\nExported by the portal\n")),
        ("", format!("{clean},13.5\n")),
        ("", clean.replace("load\n", "load\nSum,13.5\n")),
        ("", clean.replace("load\n", "load\nUTC,req/s\n")),
        ("", clean.replace(",3\n", ",3\n2024-03-13 12:07,NaN\n")),
        ("", format!("host,{a},{b},{c}\nweb,1.5,3,9\n")),
        (
            "value_column = 'load'",
            format!("t,errors,load\nUTC,1/s,1/s\n{a},0,1.5\n{b},0,3\n{c},0,9\n"),
        ),
        ("series = 'all'", format!("t,x,y,Total\n{a},1,0.5,1.5\n{b},1,2,3\n{c},1,1,2\n")),
        ("", format!(",0\n{a},1.5\n{b},3\n{c},9\n")),
        ("", format!("time,note,load\n{a},\"on; off\",1.5\n{b},,3\n{c},,9\n")),
        ("", format!("time,cpus,job_id\n{a},1.5,7\n{b},3,8\n{c},9,9\n")),
        ("", format!("{clean}3 rows selected.\n")),
        ("", format!("{clean}Summe,13.5\n")),
        ("", format!("{a},{b},{c},Grand Total\n1.5,3,9,13.5\n")),
        (
            "series = 'all'",
            format!("t,node-0,web-server,requests_total\n{a},1,0.25,0.25\n{b},1,1,1\n{c},1,1,1\n"),
        ),
        ("series = 'all'", format!(",x,y,Total\ntime,,,\n{a},1,0.5,1.5\n{b},1,2,3\n{c},1,1,2\n")),
        ("value_column = ['x', 'y']", format!("t,host,x,y\n{a},h,1,0.5\n{b},h,,2\n{c},h,1,1\n")),
    ] {
        let scenario = load(keys, &csv).unwrap_or_else(|error| panic!("{error}\n{csv}"));
        assert_eq!(steps(&scenario, "a"), [(0.0, 2), (300.0, 3)], "{csv}");
        let recordings = scenario.recordings.unwrap();
        assert_eq!(
            (recordings.duration, recordings.traces["a"].first.as_str()),
            (600.0, a),
            "{csv}"
        );
    }
}

#[test]
fn what_is_ambiguous_or_wrong_names_its_line_and_cause() {
    for (keys, csv, line, cause) in [
        ("", "t,v\n0,1.2 K\n60,900\n", 2, "has a unit"),
        ("", "t,v\r\n\r\n0,1\r\n\r\n60,45%\r\n", 5, "has a unit"),
        ("", "t,v\n0,1\n60,-1\n", 3, "negative"),
        ("", "t,v\n0,1\n60,lots\n120,1\n", 3, "not a number"),
        ("", "t,v\n0,\"1,234\"\n60,1\n", 2, "decimal"),
        ("", "t,v\n0,1,5\n60,1\n", 2, "3 cells"),
        ("", "t,v\n01/02/2024,1\n02/02/2024,1\n", 2, "the day or the month"),
        ("", "t,v\n2024-13-01,1\n2024-02-02,1\n2024-02-03,1\n", 2, "not a time"),
        ("", "t,v\n45364.5,1\n45364.6,1\n", 2, "spreadsheet"),
        ("", "t,v\n1710331200,1\n1710331500000,1\n", 3, "another unit"),
        ("", "cpu,mem\n16.1,87\n18.4,86\n11.2,89\n", 2, "`step`"),
        ("value_column = 'a'", "t,a,b\n0,1,2\nt,b,a\n60,2,1\n", 3, "another order"),
        ("", "t,v\n0,1e9\n60,1\n", 2, "per_node"),
        ("value_column = 'lode'", "t,load\n0,1\n60,1\n", 1, "`load`"),
        (
            "timezone = 'Europe/Oslo'",
            "t,v\n2024-10-27 01:30,1\n2024-10-27 02:30,1\n",
            3,
            "daylight",
        ),
    ] {
        let error = load(keys, csv).unwrap_err();
        assert!(error.file.ends_with("a.csv") && error.message.contains(cause), "{error}");
        assert_eq!(error.line, Some(line), "{error}");
    }
    for csv in ["", "t,v\n", "t,v\n0,1\n"] {
        assert!(load("", csv).is_err(), "{csv}");
    }
}

#[test]
fn a_key_settles_what_the_file_leaves_open() {
    for (keys, csv, expected) in [
        ("decimal = '.'", "t,v\n0,\"1,234\"\n60,1\n", vec![(0.0, 1234)]),
        ("step = '1m'", "part,v\nnight,2\npeak,5\nday,1\nTotal,8\n", vec![(0.0, 2), (60.0, 5)]),
        ("step = '1m'", "cpu\n2\n5\n1\n", vec![(0.0, 2), (60.0, 5)]),
        (
            "time_format = '%d/%m/%Y'",
            "t,v\n01/02/24,1\n02/02/24,2\n03/02/24,2",
            vec![(0.0, 1), (86400.0, 2)],
        ),
    ] {
        assert_eq!(steps(&load(keys, csv).unwrap(), "a"), expected, "{keys}");
    }
}

#[test]
fn traces_that_start_apart_must_say_how_they_line_up() {
    let (a, b) = (b"t,v\n0,1\n100,2\n200,3\n400,3\n", b"t,v\n150,5\n250,6\n900,6\n");
    let pair = |top, keys| load_pair(&Loader::new(), top, keys, a, b);
    assert!(pair("", "").unwrap_err().message.contains("align_traces"));
    let by_clock = pair("align_traces = 'clock'", "").unwrap();
    assert_eq!(steps(&by_clock, "a"), [(0.0, 2), (50.0, 3)]);
    assert_eq!(by_clock.recordings.unwrap().duration, 250.0);
    let by_start = pair("align_traces = 'start'", "shift = '-1m'").unwrap();
    assert_eq!(steps(&by_start, "a"), [(0.0, 1), (40.0, 2), (140.0, 3)]);
    assert_eq!(steps(&by_start, "b"), [(0.0, 5), (100.0, 6)]);
    assert!(
        pair("align_traces = 'clock'", "shift = '1d'").unwrap_err().message.contains("overlap")
    );
}

#[test]
fn from_and_to_take_dates_or_times_from_the_start() {
    let csv = b"t,v\n2024-03-01,1\n2024-03-02,2\n2024-03-03,3\n2024-03-04,3\n";
    let part = load_pair(&Loader::new().from("12h").to("2024-03-03"), "", "", csv, b"").unwrap();
    assert_eq!(steps(&part, "a"), [(0.0, 1), (43_200.0, 2)]);
    let error = load_pair(&Loader::new().from("2025-01-01"), "", "", csv, b"").unwrap_err();
    assert!(error.message.contains("3d recorded from 2024-03-01"), "{error}");
}

#[test]
fn only_a_trace_that_is_flat_at_capacity_is_warned_about() {
    let warns =
        |csv| load("", csv).unwrap().warnings.iter().any(|w| w.contains("hides unmet demand"));
    assert!(warns("t,v\n0,1\n60,4\n120,4\n180,2\n240,2\n"));
    assert!(!warns("t,v\n0,1\n60,5\n120,5\n180,2\n240,2\n"));
    assert!(!warns("t,v\n0,1\n60,4\n120,3\n180,2\n240,2\n"));
}

#[test]
fn a_stated_period_holds_whatever_the_first_and_last_rows_are() {
    let (a, b) =
        (b"time,load\n2026-03-02,3\n2026-03-03,5\n", b"time,load\n2026-02-20,1\n2026-04-01,2\n");
    let within = |from: &str, to: &str| {
        load_pair(&Loader::new(), &format!("period = {{ from = {from}, to = {to} }}"), "", a, b)
    };
    let (scenario, day) = (within("2026-03-01", "'2026-03-05T01:00:00+01:00'").unwrap(), 86_400.0);
    assert_eq!(
        (steps(&scenario, "a"), steps(&scenario, "b")),
        (vec![(0.0, 0), (day, 3), (2.0 * day, 5)], vec![(0.0, 1)])
    );
    assert_eq!(scenario.recordings.unwrap().duration, 4.0 * day);
    for (from, to, words) in [
        ("2026-03-10", "2026-03-11", "`a` has nothing"),
        ("2026-03-05", "2026-03-01", "must be after"),
        ("'soon'", "2026-03-01", "a date"),
    ] {
        let error = within(from, to).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
