//! The kinds of value that many keys share.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::limits;

/// Declares a type whose schema is given in full, and is repeated wherever the type is used.
macro_rules! value {
    ($(#[$doc:meta])* $name:ident, $schema:tt) => {
        $(#[$doc])*
        pub(super) struct $name;

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

value!(Name, { "type": "string", "pattern": "^[A-Za-z0-9_-]+$", "maxLength": limits::NAME_BYTES });
value!(Count, { "type": "integer", "minimum": 0 });
value!(PositiveCount, { "type": "integer", "minimum": 1 });
value!(Number, { "type": "number", "minimum": 0 });
value!(PositiveNumber, { "type": "number", "exclusiveMinimum": 0 });
value!(Share, { "type": "number", "minimum": 0, "maximum": 1 });
value!(
    /// As `0.3` or `"30%"`.
    Percentage,
    { "type": ["number", "string"], "minimum": 0, "maximum": 1, "pattern": "[0-9]" }
);
value!(
    /// A time, a price, a size or a bandwidth: a number, or text such as `"10m"` or `"2.50/h"`.
    Quantity,
    { "type": ["number", "string"], "minimum": 0, "pattern": "[0-9]" }
);
value!(
    /// A time that may be negative.
    Offset,
    { "type": ["number", "string"], "pattern": "[0-9]" }
);
value!(Rule, { "type": ["string", "boolean", "number"] });
value!(Command, { "type": ["string", "array"], "items": { "type": "string" } });
value!(NoneWord, { "type": "string", "enum": ["none"] });
value!(DriverKind, { "type": "string", "enum": ["slurm", "kubernetes"] });
value!(AllWord, { "type": "string", "enum": ["all"] });
value!(AlwaysWord, { "type": "string", "enum": ["always"] });
value!(Attribute, { "type": ["number", "string", "boolean"], "minimum": 0 });

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(super) enum Either<A, B> {
    First(A),
    Second(B),
}

/// The word `"none"` lifts what was set further up.
pub(super) type OrNone<T> = Either<T, NoneWord>;
pub(super) type OneOrMany<T> = Either<T, Vec<T>>;
/// One value, or `[LEAST, MOST]`.
pub(super) type Bounds<T> = Either<T, OneOrTwo<T>>;
pub(super) type RandomTime = Either<Quantity, Distribution>;

#[derive(JsonSchema)]
#[schemars(inline)]
pub(super) struct OneOrTwo<T>(#[schemars(length(min = 1, max = 2))] Vec<T>);

/// A random time. Give exactly one distribution.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, extend("minProperties" = 1, "maxProperties" = 1))]
pub(super) struct Distribution {
    /// The mean of a memoryless time.
    exponential: Option<Quantity>,
    /// A heavy tail. Its shape must be above 1.
    pareto: Option<MeanAndShape>,
    /// Its shape must be 0.1 or more.
    weibull: Option<MeanAndShape>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct MeanAndShape {
    /// The mean time.
    mean: Quantity,
    /// The lower it is, the heavier the tail.
    shape: PositiveNumber,
}
