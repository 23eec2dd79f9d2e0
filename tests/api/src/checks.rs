//! Statements about a type that compile only while they are true.

use std::panic::{RefUnwindSafe, UnwindSafe};

/// The traits that the compiler gives a type, and that a new private field can take away.
pub trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}

macro_rules! implements {
    ($type:ty: $($bound:path),+ $(,)?) => {
        const _: fn() = {
            fn check<T>() where $(T: $bound),+ {}
            check::<$type>
        };
    };
}

/// The struct has these fields, and may gain others.
macro_rules! fields {
    ($struct:ident: $($field:ident: $type:ty),+ $(,)?) => {
        $(const _: fn($struct) -> $type = |value| value.$field;)+
    };
}

/// The variant has these fields, and may gain others.
macro_rules! variant_fields {
    ($enum:ident::$variant:ident: $($field:ident: $type:ty),+ $(,)?) => {
        $(const _: fn($enum) -> Option<$type> = |value| match value {
            $enum::$variant { $field, .. } => Some($field),
            _ => None,
        };)+
    };
}

/// The variant can be built from just these fields, so it may gain none.
macro_rules! variant_literal {
    ($enum:ident::$variant:ident: $($field:ident: $type:ty),+ $(,)?) => {
        const _: fn($($type),+) -> $enum = |$($field),+| $enum::$variant { $($field),+ };
    };
}
