//! Compiles the `.proto` files, and gives each message the serde attributes of its JSON form.

use std::error::Error;

use prost_build::Config;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto};

const VALUES: &str = "anabranch/v1/value.proto";
const REQUESTS: &str = "anabranch/v1/request.proto";
const REPLIES: &str = "anabranch/v1/reply.proto";
const CATALOGS: &str = "anabranch/v1/catalog.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=anabranch");
    let files = protox::compile([VALUES, REQUESTS, REPLIES, CATALOGS], ["."])?;

    let mut config = Config::new();
    config
        .bytes(["."])
        .btree_map(["."])
        .skip_debug([".anabranch.v1.Secret"])
        .boxed(".anabranch.v1.Request.kind.call");
    // Values, and the one-of in a request, have their JSON form written out in `src`.
    for file in files.file.iter().filter(|file| file.name() != VALUES) {
        for message in file.message_type.iter().filter(|message| message.name() != "Request") {
            let path = format!(".anabranch.v1.{}", message.name());
            config.message_attribute(
                &path,
                "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]",
            );
            if file.name() == REQUESTS {
                config.message_attribute(&path, "#[serde(deny_unknown_fields)]");
            }
            for field in &message.field {
                config.field_attribute(format!("{path}.{}", field.name()), attribute(message, field));
            }
        }
    }
    Ok(config.compile_fds(files)?)
}

fn attribute(message: &DescriptorProto, field: &FieldDescriptorProto) -> String {
    let repeated = field.label() == Label::Repeated;
    let is_map = message.nested_type.iter().any(|entry| field.type_name().ends_with(entry.name()));
    let codec = match field.r#type() {
        Type::Bytes if repeated => r#"with = "crate::json::base64_list""#,
        Type::Bytes => r#"with = "crate::json::base64""#,
        Type::Uint64 | Type::Int64 | Type::Double if field.proto3_optional() => {
            r#"deserialize_with = "crate::json::optional_number""#
        }
        Type::Uint64 | Type::Int64 | Type::Double => r#"deserialize_with = "crate::json::number""#,
        Type::Message if is_map => r#"deserialize_with = "crate::value::members""#,
        Type::Message if field.type_name().ends_with(".Secret") => {
            r#"deserialize_with = "crate::secret::list""#
        }
        Type::Message if !repeated => r#"skip_serializing_if = "Option::is_none""#,
        _ => r#"deserialize_with = "crate::json::nullable""#,
    };
    match field.json_name() {
        camel_case if camel_case != field.name() => format!("#[serde({codec}, alias = {camel_case:?})]"),
        _ => format!("#[serde({codec})]"),
    }
}
