//! sublet's gRPC interface: the `sublet.v1` package, compiled for tonic.

mod sums;

/// Messages, clients and servers.
pub mod v1 {
    tonic::include_proto!("sublet.v1");
}

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Each `.proto` file: its path and its text.
pub const FILES: &[(&str, &str)] = &[
    ("sublet/v1/agent.proto", include_str!("../sublet/v1/agent.proto")),
    ("sublet/v1/broker.proto", include_str!("../sublet/v1/broker.proto")),
    ("sublet/v1/claim.proto", include_str!("../sublet/v1/claim.proto")),
    ("sublet/v1/history.proto", include_str!("../sublet/v1/history.proto")),
    ("sublet/v1/jobs.proto", include_str!("../sublet/v1/jobs.proto")),
    ("sublet/v1/market.proto", include_str!("../sublet/v1/market.proto")),
    ("sublet/v1/peer.proto", include_str!("../sublet/v1/peer.proto")),
    ("sublet/v1/registry.proto", include_str!("../sublet/v1/registry.proto")),
    ("sublet/v1/site.proto", include_str!("../sublet/v1/site.proto")),
    ("sublet/v1/testbed.proto", include_str!("../sublet/v1/testbed.proto")),
];

/// Builds a message like a struct literal, with defaults for the fields that are left out.
///
/// Messages are `#[non_exhaustive]`, so that they can gain fields, which rules out a plain literal.
///
/// ```
/// use sublet_proto::{message, v1};
///
/// let nodes = 4;
/// let request = message!(v1::SetDemandRequest { workload: "shop".into(), nodes });
/// assert_eq!((request.nodes, request.dry_run), (4, false));
/// ```
#[macro_export]
macro_rules! message {
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
    ($($path:ident)::+ { $($field:ident $(: $value:expr)?),+ $(,)? }) => {{
        let mut message = <$($path)::+>::default();
        $(message.$field = $crate::message!(@value $field $($value)?);)+
        message
    }};
}
