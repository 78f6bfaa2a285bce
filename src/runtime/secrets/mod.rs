//! A manifest's `secrets`: read from Vault, and delivered as themselves or as stand-ins.

mod forms;
mod scrub;
mod stand_ins;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Map, Value};

use super::sandbox::{SECRETS_DIR, Spec};
use super::vault::Vault;
use crate::api::IssuedCredential;
use crate::manifest::{SecretBinding, VaultPath};
use crate::policy::RelayedCall;
use crate::secret::Secret;

pub use scrub::Scrubber;
pub use stand_ins::StandIns;

/// Why a secret cannot be delivered. It never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("cannot get the secret at {path}: {why}")]
pub struct Unavailable {
    path: VaultPath,
    why: String,
}

pub struct Fetched<'a> {
    pub binding: &'a SecretBinding,
    pub value: Secret,
    /// How long Vault keeps a dynamic secret working, if its token lives that long.
    pub lease: Option<Duration>,
}

/// Reads each path once, so that a dynamic user and password belong together.
pub async fn fetch<'a>(
    vault: &Vault,
    credential: &IssuedCredential,
    bindings: &[&'a SecretBinding],
) -> Result<Vec<Fetched<'a>>, Unavailable> {
    let paths: BTreeSet<_> = bindings.iter().map(|binding| &binding.path).collect();
    let reads = paths.into_iter().map(|path| async move {
        let unavailable = |why| Unavailable { path: path.clone(), why };
        let (fields, lease) = read(vault, credential, path).await.map_err(unavailable)?;
        let at_path = bindings.iter().filter(|binding| binding.path == *path);
        at_path
            .map(|&binding| {
                Ok(Fetched { binding, value: pick(&fields, binding).map_err(unavailable)?, lease })
            })
            .collect::<Result<Vec<_>, _>>()
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

type Fields = BTreeMap<String, Secret>;

async fn read(
    vault: &Vault,
    credential: &IssuedCredential,
    path: &VaultPath,
) -> Result<(Fields, Option<Duration>), String> {
    let reply = vault.call(credential, &RelayedCall::read(path), None).await?;
    match reply.status.as_u16() {
        200 => {}
        404 if path.as_str().contains("/data/") => return Err("Vault has nothing there".into()),
        404 => {
            return Err("Vault has nothing there; a KV v2 path has `data/` after its mount".into());
        }
        _ => {
            let errors = reply.envelope.errors.join(" ");
            let errors = errors.split_whitespace().collect::<Vec<_>>().join(" ");
            return Err(format!("Vault answered {}: {errors}", reply.status));
        }
    }
    let body: Value = serde_json::from_slice(&reply.body).map_err(|_| "the answer is not JSON")?;
    let is_kv2 =
        path.as_str().contains("/data/") && body.pointer("/data/metadata/version").is_some();
    let data = body.pointer(if is_kv2 { "/data/data" } else { "/data" }).and_then(Value::as_object);
    let fields = data.into_iter().flat_map(Map::iter).filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name.clone(), text.clone().into())),
        json => Some((name.clone(), json.to_string().into())),
    });
    Ok((fields.collect(), reply.envelope.lease()))
}

fn pick(fields: &Fields, binding: &SecretBinding) -> Result<Secret, String> {
    let field = &binding.field;
    let Some(value) = fields.get(field.as_str()) else {
        let names = fields.keys().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        return Err(format!("it has no field `{field}`; its fields are [{names}]"));
    };
    if !binding.has_stand_in() {
        if binding.env.is_some() && value.expose().contains('\0') {
            return Err(format!("`{field}` holds a NUL, which a variable cannot; use `file`"));
        }
        return Ok(value.clone());
    }
    // `vault kv put key=@file` keeps the file's last line break, which no header can hold.
    match value.expose().trim() {
        "" => Err(format!("`{field}` is empty")),
        value => Ok(value.to_owned().into()),
    }
}

pub fn deliver(spec: &mut Spec, binding: &SecretBinding, value: &Secret) {
    spec.env.extend(binding.env.iter().map(|name| (name.to_string(), value.clone())));
    let in_folder = |name| Path::new(SECRETS_DIR).join(name);
    spec.files.extend(binding.file.iter().map(|name| (in_folder(name.as_str()), value.clone())));
}
