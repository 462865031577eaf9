use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=evalfarm");
    let descriptors = protox::compile(["evalfarm/v1/farm.proto"], ["."])?;
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".evalfarm.v1.AgentDetail")
        .type_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .message_attribute(".", "#[serde(default)]")
        .enum_attribute(
            "UploadRunRequest.part",
            "#[expect(clippy::large_enum_variant)]",
        )
        .compile_fds(descriptors)?;
    Ok(())
}
