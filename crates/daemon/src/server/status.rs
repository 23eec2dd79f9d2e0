//! Standard statuses with machine-readable details, and the checks of fields that give them.

use std::collections::HashMap;
use std::time::Duration;

use sublet_brokering::Consumer;
use sublet_client::Address;
use sublet_client::internal::{FieldError, read_consumer, read_name};
use sublet_scenario::limits;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

fn details(reason: &str) -> ErrorDetails {
    ErrorDetails::with_error_info(reason, "sublet", HashMap::new())
}

/// `reason` is a constant that programs may match on.
pub(crate) fn call_error(code: Code, reason: &str, message: impl Into<String>) -> Status {
    let mut details = details(reason);
    if matches!(code, Code::ResourceExhausted | Code::Unavailable) {
        details.set_retry_info(Some(Duration::from_secs(1)));
    }
    Status::with_error_details(code, message, details)
}

pub(crate) fn invalid(field: &str, message: impl Into<String>) -> Status {
    let (mut details, message) = (details("BAD_FIELD"), message.into());
    details.add_bad_request_violation(field, &message);
    Status::with_error_details(Code::InvalidArgument, format!("{field}: {message}"), details)
}

pub(crate) fn invalid_field((field, message): FieldError) -> Status {
    invalid(field, message)
}

pub(crate) fn consumer_if_any(text: &str) -> Result<Option<Consumer>, Status> {
    (!text.is_empty()).then(|| read_consumer(text)).transpose().map_err(invalid_field)
}

pub(crate) fn name(field: &str, text: String) -> Result<String, Status> {
    read_name("", &text).map(|_| text).map_err(|(_, message)| invalid(field, message))
}

pub(crate) fn address(text: &str) -> Result<Address, Status> {
    text.parse().map_err(|error: sublet_client::Error| invalid("address", error.to_string()))
}

pub(crate) fn speedup(speedup: f64) -> Result<f64, Status> {
    let fault = || invalid("speedup", format!("{speedup} is not in {:?}", limits::SPEEDUP));
    limits::SPEEDUP.contains(&speedup).then_some(speedup).ok_or_else(fault)
}

pub(crate) fn at_most<T>(field: &str, list: Vec<T>, most: usize) -> Result<Vec<T>, Status> {
    match list.len() {
        count if count > most => {
            Err(invalid(field, format!("{count} is over the limit of {most}")))
        }
        _ => Ok(list),
    }
}
