//! The commands of the README and the manual. CONTRIBUTING.md says how a page marks them.

use std::path::Path;

use crate::lab::{Lab, SUBLET};
use crate::{in_project, read};

/// A reader pauses between commands, so a call on daemons that have just been started is repeated.
/// The archive of public logs is out of CI's reach, so a made-up log stands in unless a copy is named.
const PRELUDE: &str = r#"
set -o pipefail
ip link set lo up
cp -r "$PROJECT"/{scenarios,deploy} .
rm sublet.toml
sublet() {
    case "$1 $*" in
    serve* | validate*) ;;
    *--site* | *--registry* | *--market*) for _ in {1..60}; do "$SUBLET" "$@" && return; sleep 0.5; done ;;
    esac
    "$SUBLET" "$@"
}
curl() {
    [[ $* = *LCG-2005-1.swf.gz ]] || { command curl "$@"; return; }
    [ -z "$SUBLET_LCG" ] || { cp "$SUBLET_LCG" .; return; }
    awk '!/^;/ { $4 %= 1800; $16 = FILENAME ~ /east/ ? 29 : 12; print }' scenarios/jobs/{east,west}.swf | gzip >LCG-2005-1.swf.gz
}
set -x
"#;

fn pages() -> Vec<String> {
    let summary = read("docs/SUMMARY.md");
    let links = summary.lines().filter_map(|line| line.split_once("](")?.1.strip_suffix(')'));
    let outside = ["README.md", "CONTRIBUTING.md"].map(String::from);
    links.map(|page| format!("docs/{page}")).chain(outside).collect()
}

/// Each fenced block's language and text. A comment that begins with `setup` counts as `sh`.
fn blocks(page: &str) -> Vec<(&str, String)> {
    let (mut lines, mut found) = (page.lines().map(str::trim_start), Vec::new());
    while let Some(line) = lines.next() {
        let (language, end) = match line.strip_prefix("```") {
            Some(language) => (language, "```"),
            None if line == "<!-- setup" => ("sh", "-->"),
            None => continue,
        };
        let text = lines.by_ref().take_while(|line| *line != end).map(|line| format!("{line}\n"));
        found.push((language, text.collect()));
    }
    found
}

/// Its `sh` blocks in order, each with the last `toml` or `json` block before it in the file `$EXAMPLE`.
fn script(page: &str) -> Option<String> {
    let blocks = blocks(page);
    let step = |(language, text): &(&str, String)| match *language {
        "sh" => text.clone(),
        "toml" | "json" => format!("EXAMPLE=$PWD/tmp/example; cat >$EXAMPLE <<'END'\n{text}END\n"),
        _ => String::new(),
    };
    blocks.iter().any(|(language, _)| *language == "sh").then(|| blocks.iter().map(step).collect())
}

/// In a network of its own, where its ports are free, and with processes that end when it does.
fn run(page: &str, script: &str) -> Result<(), String> {
    let lab = Lab::new("");
    lab.write("tmp/script", &format!("{PRELUDE}{script}"));
    let line = "timeout 600 unshare --net --pid --mount-proc --kill-child bash -e tmp/script >tmp/said 2>&1";
    if lab.succeeds(line) {
        return Ok(());
    }
    let said = lab.read("tmp/said");
    let last = Vec::from_iter(said.lines().rev().take(25));
    Err(format!("{page}:\n{}", Vec::from_iter(last.into_iter().rev()).join("\n")))
}

#[test]
fn each_page_works_from_top_to_bottom() {
    let only = std::env::var("SUBLET_PAGE").unwrap_or_default();
    let scripts = pages().into_iter().filter(|page| page.contains(&only));
    let scripts = Vec::from_iter(scripts.filter_map(|page| Some((script(&read(&page))?, page))));
    let open = std::sync::Mutex::new(scripts.iter());
    let work = || {
        let next = || open.lock().unwrap().next();
        Vec::from_iter(
            std::iter::from_fn(next).filter_map(|(script, page)| run(page, script).err()),
        )
    };
    let faults = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap()).concat()
    });
    assert!(!scripts.is_empty() && faults.is_empty(), "{}", faults.join("\n\n"));
}

/// These need other machines, or longer than CI has. So only their words are tried.
#[test]
fn sublet_takes_the_words_of_the_commands_that_cannot_run_here() {
    let (lab, mut tried) = (Lab::new(""), 0);
    for page in pages() {
        for (_, text) in blocks(&read(&page)).iter().filter(|(language, _)| *language == "bash") {
            for line in
                text.replace("\\\n", " ").lines().filter_map(|line| line.strip_prefix("sublet "))
            {
                let words = line.split(['#', '&', '|', '>']).next().unwrap();
                let words = words.replace(" $", " host:7100$");
                assert!(lab.succeeds(&format!("{SUBLET} {words} --help")), "{page}: {line}");
                tried += 1;
            }
        }
    }
    assert!(tried > 0);
}

#[test]
fn every_page_is_in_the_book() {
    let listed = Lab::new("").sh("cd $PROJECT; find docs -name '*.md' ! -name SUMMARY.md");
    let pages = pages();
    for file in listed.lines() {
        assert!(pages.iter().any(|page| Path::new(page) == Path::new(file)), "{file}");
    }
    assert!(pages.iter().all(|page| in_project(page).exists()));
}
