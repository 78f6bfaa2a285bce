//! The API's description in OpenAPI 3.1, read off the signatures of the handlers.

use axum::Extension;
use axum::extract::State;
use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::extract::{Body, IdempotencyKey, Path, Query, Raw};
use crate::api::Problem;
use crate::ledger::Label;
use crate::policy::{Action, Role};

pub const JSON: &str = "application/json";
pub const PROBLEM: &str = "application/problem+json";

/// Who may call a route.
#[derive(Clone, Copy)]
pub enum Access {
    Public,
    /// Any caller, or only those whose roles allow the action.
    Guarded(Option<Action>),
}

pub struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Document {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .with_transform(RecursiveTransform(as_serde_reads_it));
        Self { schemas: settings.into_generator(), paths: Map::new() }
    }

    pub fn add<H: Signature<Arguments>, Arguments>(
        &mut self,
        method: &Method,
        path: &str,
        access: Access,
        summary: &str,
    ) {
        let mut operation = Operation {
            schemas: &mut self.schemas,
            path,
            fields: Map::new(),
            parameters: Vec::new(),
            responses: Map::new(),
        };
        H::describe(&mut operation);
        operation.allow(access);
        let Operation { mut fields, parameters, responses, .. } = operation;
        let handler = std::any::type_name::<H>().rsplit("::").next();
        fields.extend([
            ("operationId".into(), json!(handler)),
            ("summary".into(), summary.into()),
            ("parameters".into(), parameters.into()),
            ("responses".into(), responses.into()),
        ]);
        if let Value::Object(methods) = self.paths.entry(path).or_insert(json!({})) {
            methods.insert(method.as_str().to_lowercase(), fields.into());
        }
    }

    pub fn finish(mut self) -> Value {
        let bearer =
            json!({"type": "http", "scheme": "bearer", "description": "An API key or a JWT"});
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "skillkey",
                "description": env!("CARGO_PKG_DESCRIPTION"),
                "version": env!("CARGO_PKG_VERSION"),
            },
            "security": [{"bearer": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"bearer": bearer},
            },
        })
    }
}

/// A set may repeat a member, and a number must fit its type.
fn as_serde_reads_it(schema: &mut Schema) {
    schema.remove("uniqueItems");
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.ensure_object().entry("maximum").or_insert(u32::MAX.into());
    }
}

pub struct Operation<'a> {
    schemas: &'a mut SchemaGenerator,
    path: &'a str,
    fields: Map<String, Value>,
    parameters: Vec<Value>,
    responses: Map<String, Value>,
}

impl Operation<'_> {
    pub fn gives<T: JsonSchema>(&mut self, status: &str, media_type: &str, meaning: &str) {
        let content = json!({media_type: {"schema": self.schemas.subschema_for::<T>()}});
        self.responses.insert(status.into(), json!({"description": meaning, "content": content}));
    }

    pub fn gives_nothing(&mut self) {
        self.responses.insert("204".into(), json!({"description": "Done"}));
    }

    pub fn may_fail(&mut self) {
        self.gives::<Problem>("4XX", PROBLEM, "Bad input, or refused; `code` says which");
        self.gives::<Problem>("503", PROBLEM, "A dependency is unavailable; try again");
    }

    fn takes<T: JsonSchema>(&mut self, media_type: &str, is_required: bool) {
        let content = json!({media_type: {"schema": self.schemas.subschema_for::<T>()}});
        let body = json!({"required": is_required, "content": content});
        self.fields.insert("requestBody".into(), body);
    }

    fn parameter(&mut self, place: &str, name: &str, is_required: bool, schema: &Value) {
        self.parameters
            .push(json!({"in": place, "name": name, "required": is_required, "schema": schema}));
    }

    fn allow(&mut self, access: Access) {
        let Access::Guarded(needs) = access else {
            self.fields.insert("security".into(), json!([]));
            return;
        };
        let roles = Role::VARIANTS.iter().filter(|role| needs.is_none_or(|it| role.allows(it)));
        let roles = Vec::from_iter(roles.map(Role::to_string)).join(", ");
        self.fields.insert("description".into(), format!("Roles: {roles}.").into());
        self.may_fail();
    }
}

/// A handler's argument or result.
pub trait Describe {
    fn describe(_: &mut Operation) {}
}

impl<T> Describe for State<T> {}

impl<T> Describe for Extension<T> {}

impl<T: JsonSchema> Describe for Path<T> {
    fn describe(operation: &mut Operation) {
        let schema = T::json_schema(operation.schemas).to_value();
        let tuple = schema.get("prefixItems").and_then(Value::as_array);
        let names = operation.path.split('/').filter_map(|it| it.strip_circumfix('{', '}'));
        for (name, schema) in names.zip(tuple.map_or(std::slice::from_ref(&schema), |it| it)) {
            operation.parameter("path", name, true, schema);
        }
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation) {
        let schema = T::json_schema(operation.schemas);
        let required = schema.get("required").and_then(Value::as_array);
        for (name, field) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            let is_required = required.is_some_and(|names| names.iter().any(|it| it == name));
            operation.parameter("query", name, is_required, &without_null(field.clone()));
        }
    }
}

/// A query says `None` by leaving the parameter out.
fn without_null(mut schema: Value) -> Value {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|kind| kind != "null");
    }
    if let Some(Value::Array(forms)) = schema.get_mut("anyOf") {
        forms.retain(|form| *form != json!({"type": "null"}));
    }
    schema
}

impl<T: JsonSchema + serde::de::DeserializeOwned, const LIMIT: usize> Describe for Body<T, LIMIT> {
    fn describe(operation: &mut Operation) {
        operation.takes::<T>(JSON, serde_json::from_str::<T>("{}").is_err());
    }
}

impl<const LIMIT: usize> Describe for Raw<LIMIT> {
    fn describe(operation: &mut Operation) {
        operation.takes::<String>("text/plain", false);
    }
}

impl Describe for IdempotencyKey {
    fn describe(operation: &mut Operation) {
        let schema = operation.schemas.subschema_for::<Label>();
        operation.parameter("header", "Idempotency-Key", false, schema.as_value());
    }
}

/// An `async fn` whose arguments and result all describe themselves.
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<H, F, $($argument: Describe),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> F,
            F: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                F::Output::describe(operation);
            }
        }
    )*};
}
signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));
