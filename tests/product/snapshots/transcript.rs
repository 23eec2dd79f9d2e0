//! Plays a script twice, for tables and for JSON, and keeps what each command printed.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use super::redact::{self, Figures};
use super::{assert_snapshot, runnable_commands};
use crate::lab::{Daemon, Lab, SUBLET, eventually};

pub struct Transcript<'a> {
    pub lab: &'a Lab,
    as_json: bool,
    printed: &'a mut BTreeMap<&'static str, String>,
}

pub fn check(scenario: &str, script: fn(&mut Transcript<'_>)) {
    check_in("output", scenario, script);
}

/// Each command has one snapshot in a folder, so only one script may show it there.
pub fn check_in(folder: &str, scenario: &str, script: fn(&mut Transcript<'_>)) {
    let mut printed = BTreeMap::new();
    for as_json in [false, true] {
        script(&mut Transcript { lab: &Lab::new(scenario), as_json, printed: &mut printed });
    }
    for (command, text) in printed {
        assert_snapshot(folder, command, &text);
    }
}

impl Transcript<'_> {
    /// Runs a command whose figures are the same each time.
    #[track_caller]
    pub fn show(&mut self, words: &str) {
        self.run(words, Figures::Repeatable, 0);
    }

    /// Runs a command whose figures depend on the clock.
    #[track_caller]
    pub fn show_measured(&mut self, words: &str) {
        self.run(words, Figures::Measured, 0);
    }

    /// Runs a command that reports a fault.
    #[track_caller]
    pub fn show_failing(&mut self, words: &str) {
        self.run(words, Figures::Repeatable, 1);
    }

    /// Runs a command that prints a file, which `--json` does not change.
    #[track_caller]
    pub fn show_file(&mut self, words: &str) {
        if !self.as_json {
            self.show(words);
        }
    }

    /// Runs a command that goes on until it is ended.
    #[track_caller]
    pub fn show_first_line(&mut self, words: &str) {
        let (_child, words, line) = self.start(words);
        self.keep(&words, &line, Figures::Measured);
    }

    /// Gives the command as it was run, and its first line.
    fn start(&self, words: &str) -> (Daemon, String, String) {
        let words = self.in_this_format(words);
        let child = self.lab.command(SUBLET, &words).stdout(Stdio::piped()).spawn().unwrap();
        let (mut daemon, mut line) = (Daemon::from(child), String::new());
        BufReader::new(daemon.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        (daemon, words, line)
    }

    /// Starts a daemon, and keeps the line that announces it.
    #[track_caller]
    pub fn serve(&mut self, words: &str) -> Daemon {
        let (mut daemon, words, line) =
            self.start(&format!("serve {words} --listen 127.0.0.1:0 --log error"));
        daemon.address = redact::ADDRESS.find(&line).expect(&words).as_str().to_owned();
        self.keep(&words, &line, Figures::Repeatable);
        daemon
    }

    /// Waits until a command's JSON meets a condition, and keeps none of it.
    #[track_caller]
    pub fn wait_for(&self, words: &str, holds: impl Fn(&Value) -> bool) {
        eventually(&format!("`{words}` is as expected"), || {
            let ran = self.lab.run(&format!("{words} --json"));
            ran.code == Some(0) && holds(&serde_json::from_str(&ran.out).unwrap())
        });
    }

    fn in_this_format(&self, words: &str) -> String {
        if self.as_json { format!("{words} --json") } else { words.to_owned() }
    }

    #[track_caller]
    fn run(&mut self, words: &str, figures: Figures, code: i32) {
        let words = self.in_this_format(words);
        let ran = self.lab.run(&words);
        assert_eq!(ran.code, Some(code), "{words}: {}{}", ran.out, ran.err);
        self.keep(&words, &ran.out, figures);
    }

    fn keep(&mut self, words: &str, output: &str, figures: Figures) {
        let is_its_command =
            |command: &&str| format!("{words} ").starts_with(&format!("{command} "));
        let command = runnable_commands().find(is_its_command).expect(words);
        let output = match self.as_json {
            true => redact::json(serde_json::from_str(output).expect(words), command, figures),
            false => output.to_owned(),
        };
        let mut output = redact::particulars(&output, self.lab);
        if figures == Figures::Measured && !self.as_json {
            output = redact::figures_of_table(&output);
        }
        let words = redact::particulars(words, self.lab);
        let entry = format!("$ sublet {words}\n{}\n\n", output.trim_end());
        self.printed.entry(command).or_default().push_str(&entry);
    }
}
