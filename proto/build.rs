use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=sublet");
    let files = [
        "jobs", "site", "peer", "broker", "market", "registry", "testbed", "agent", "claim",
        "history",
    ]
    .map(|name| format!("sublet/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Both settings let later versions add fields and calls without breaking a user's code.
    tonic_prost_build::configure()
        .message_attribute(".", "#[non_exhaustive]\n#[derive(serde::Serialize)]")
        .generate_default_stubs(true)
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
