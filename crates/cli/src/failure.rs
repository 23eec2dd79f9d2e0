//! Which faults are the user's input (exit 2), and which are a check, a call or a machine that failed (1).

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use tonic::Code;

#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    pub fn input(message: impl Display) -> Self {
        Self { code: 2, message: Some(message.to_string()) }
    }

    pub fn failed(message: impl Display) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    /// There is nothing more to say.
    pub fn silent(code: u8) -> Self {
        Self { code, message: None }
    }

    pub fn is_input(&self) -> bool {
        self.code == 2
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            let message = message.replace(|c: char| c.is_control() && c != '\n', " ");
            _ = writeln!(std::io::stderr(), "error: {message}");
        }
        self.code.into()
    }
}

impl From<sublet_scenario::Error> for Failure {
    fn from(error: sublet_scenario::Error) -> Self {
        Self::input(error)
    }
}

impl From<sublet_evaluator::Error> for Failure {
    fn from(error: sublet_evaluator::Error) -> Self {
        Self::input(error)
    }
}

impl From<sublet_studies::InputError> for Failure {
    fn from(error: sublet_studies::InputError) -> Self {
        Self::input(error)
    }
}

impl From<sublet_client::Error> for Failure {
    fn from(error: sublet_client::Error) -> Self {
        use sublet_client::Error::{Ended, NoBroker, Refused, Undecided, Unreachable};
        let bad_input = [Code::InvalidArgument, Code::NotFound, Code::FailedPrecondition];
        match &error {
            Refused(status) if !bad_input.contains(&status.code()) => Self::failed(error),
            Unreachable { .. } | NoBroker(_) | Ended(_) | Undecided { .. } => Self::failed(error),
            _ => Self::input(error),
        }
    }
}

impl From<sublet_daemon::Error> for Failure {
    fn from(error: sublet_daemon::Error) -> Self {
        if error.may_pass() { Self::failed(error) } else { Self::input(error) }
    }
}

impl From<sublet_testbed::Error> for Failure {
    fn from(error: sublet_testbed::Error) -> Self {
        match error {
            sublet_testbed::Error::Client(error) => error.into(),
            sublet_testbed::Error::Broken(_) => Self::failed(error),
            _ => Self::input(error),
        }
    }
}

impl From<sublet_review::Error> for Failure {
    fn from(error: sublet_review::Error) -> Self {
        match error {
            sublet_review::Error::Client(error) => error.into(),
            sublet_review::Error::Input(_) => Self::input(error),
            sublet_review::Error::Failed(_) => Self::failed(error),
        }
    }
}
