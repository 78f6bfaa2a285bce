//! The JSON Schema of a manifest, for editors. It knows shapes; `check` alone knows every rule.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::source::{INFORMATION, JUSTIFICATION, SECTIONS};
use super::{
    Endpoint, EnvName, FieldName, FileName, FilePath, HostRule, Manifest, Method, PathPattern,
    Program, StandInPrefix, ToolName, Ttl, Uses, VaultPath,
};
use crate::text::scalars;

scalars! {
    Endpoint {"type": "string", "pattern": r"^(\*\.)?[^*/:@ ]+(:[0-9]+)?$", "examples": ["api.example.com", "*.example.com:8443"]}
    EnvName {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}
    FieldName {"type": "string", "pattern": "^[A-Za-z0-9_.:/@ -]+$"}
    FileName {"type": "string", "pattern": "^[A-Za-z0-9_.+-]+$"}
    FilePath {"type": "string", "pattern": r"^(\$\{WORKSPACE\})?[^*?$]*$", "examples": ["${WORKSPACE}/out", "~/cache", "agent.memory.primary"]}
    Method {"type": "string", "pattern": "^[A-Za-z]+$", "examples": ["GET", "POST"]}
    PathPattern {"type": "string", "pattern": "^/", "examples": ["/acme/*"]}
    Program {"type": "string", "pattern": "^(/.+|[A-Za-z0-9_.+-]+)$"}
    StandInPrefix {"type": "string", "pattern": "^[A-Za-z0-9_.-]+$"}
    ToolName {"type": "string", "pattern": "^[A-Za-z0-9_./:-]+$"}
    Ttl {"type": ["string", "integer"], "minimum": 1, "examples": ["10m"]}
    Uses {"type": "integer", "minimum": 1}
    VaultPath {"type": "string", "pattern": r"^[A-Za-z0-9/_.@:=~-]+(/\*)?$"}
}

/// `network.allow`, whose entries may be just a host.
pub(super) fn allow(generator: &mut SchemaGenerator) -> Schema {
    let forms = [generator.subschema_for::<Endpoint>(), generator.subschema_for::<HostRule>()];
    json_schema!({"type": "array", "items": {"anyOf": forms}})
}

/// `env`, whose values are taken as they are written.
pub(super) fn settings(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "propertyNames": generator.subschema_for::<EnvName>(),
        "additionalProperties": {"type": ["string", "number", "boolean"]},
    })
}

/// The OWASP form's `network.deny`, which says what is so anyway.
pub(super) fn with_deny(network: &mut Schema) {
    if let Some(Value::Object(properties)) = network.get_mut("properties") {
        properties.insert("deny".into(), json!({"enum": ["*", ["*"], []]}));
    }
}

/// A key with nothing but comments below it is an empty list or mapping, where one is allowed.
fn may_be_blank(schema: &mut Schema) {
    let may_be_empty = schema.get("minItems").is_none() && schema.get("required").is_none();
    if let Some(kind) = schema.get_mut("type")
        && may_be_empty
        && (kind == "array" || kind == "object")
    {
        *kind = json!([kind, "null"]);
    }
}

impl Manifest {
    /// Describes the native form, and the OWASP form by pointing into it.
    pub fn schema() -> Schema {
        let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(may_be_blank));
        let mut schema = settings.into_generator().into_root_schema_for::<Self>();
        let same = |key: &&str| (key.to_string(), json!({"$ref": format!("#/properties/{key}")}));
        let only = |properties: Map<_, _>| json!({"type": "object", "properties": properties, "additionalProperties": false});
        let unused =
            |key: &&str| (key.to_string(), json!({"description": "Not verified, used or hashed."}));
        if let Some(Value::Object(top)) = schema.get_mut("properties") {
            let permissions = SECTIONS.iter().chain(&[JUSTIFICATION]).map(same);
            top.insert("permissions".into(), only(permissions.collect()));
            let requires = [same(&"binaries"), unused(&"min_runtime_version")];
            top.insert("requires".into(), only(requires.into_iter().collect()));
            top.extend(INFORMATION.iter().map(unused));
        }
        schema
    }
}
