//! A publisher's SSH signature over the manifest hash, and whose signatures the operator trusts.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssh_key::{Algorithm, EcdsaCurve, Fingerprint, HashAlg, PublicKey, SshSig};

use super::{FileChange, FileDigests, Manifest, ManifestHash, refuse};
use crate::text::{BOM, Invalid, parsed_string};

const END: &str = "-----END SSH SIGNATURE-----";
const MIN_RSA_BITS: u32 = 2048;

parsed_string! {
    /// A key's SHA-256 fingerprint, as `ssh-keygen -l` prints it. It is read from a public key too.
    Signer
}

impl Signer {
    fn of(key: &PublicKey) -> Self {
        Self(key.fingerprint(HashAlg::Sha256).to_string())
    }
}

impl FromStr for Signer {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        match (text.parse::<Fingerprint>(), PublicKey::from_openssh(text)) {
            (Ok(fingerprint), _) if fingerprint.is_sha256() => Ok(Self(fingerprint.to_string())),
            (_, Ok(key)) => Ok(Self::of(&key)),
            // The text stays out of the message, since it may be a private key.
            _ => refuse!(
                "this is not an SSH public key; give the line in its `.pub` file, or its `SHA256:` fingerprint"
            ),
        }
    }
}

/// A signature that holds for one manifest hash.
#[derive(Clone, Debug)]
pub struct Signature {
    pub signer: Signer,
    /// As `ssh-keygen -Y sign` wrote it.
    pub armour: String,
}

/// What a signed hash was made of. It follows the signature in its file, where `ssh-keygen` ignores
/// it, and serves only to name what has changed since.
#[derive(Serialize, Deserialize)]
struct Contents {
    manifest: Manifest,
    files: FileDigests,
}

impl Signature {
    /// Keeps a signature made for git or for files from passing as one for a skill.
    pub const NAMESPACE: &str = "skillkey";

    /// Checks the text of a signature file against a version.
    pub fn verify(text: &str, manifest: &Manifest, files: &FileDigests) -> Result<Self, Invalid> {
        let text = text.trim_start_matches(BOM).trim_start();
        let (armour, contents) = text.split_once(END).unwrap_or_default();
        let armour = format!("{armour}{END}\n");
        let Ok(signature) = SshSig::from_pem(&armour) else {
            refuse!("this is not an SSH signature; make one with `skillkey sign`");
        };
        let key = PublicKey::from(signature.public_key().clone());
        let signer = Signer::of(&key);
        if !is_strong_and_known(&key) {
            refuse!(
                "the signature by {signer} is from a weak or unsupported {} key; sign with Ed25519, \
                 ECDSA P-256 or P-384, or RSA of {MIN_RSA_BITS} bits or more",
                key.algorithm()
            );
        }
        if signature.namespace() != Self::NAMESPACE {
            refuse!(
                "the signature by {signer} was made for `{:.64}`; sign with `-n {}`",
                signature.namespace(),
                Self::NAMESPACE
            );
        }
        // `echo` ends the hash with a line feed, and `printf` does not.
        let signs = |hash: ManifestHash| {
            [hash.to_string(), format!("{hash}\n")]
                .iter()
                .any(|message| key.verify(Self::NAMESPACE, message.as_bytes(), &signature).is_ok())
        };
        if signs(manifest.hash(&files.digest())) {
            return Ok(Self { signer, armour });
        }
        match serde_json::from_str::<Contents>(contents) {
            Ok(signed) if signs(signed.manifest.hash(&signed.files.digest())) => refuse!(
                "since {signer} signed this skill, {}; restore what was signed, or sign it again",
                FileChange::summary(
                    *manifest != signed.manifest,
                    &files.changes_since(&signed.files)
                )
            ),
            _ => refuse!(
                "the signature by {signer} does not hold for this manifest hash, so it is damaged \
                 or the skill has changed; sign it again"
            ),
        }
    }

    /// The text of the signature file for the version that this signature holds for.
    pub fn to_file(&self, manifest: &Manifest, files: &FileDigests) -> String {
        let contents = Contents { manifest: manifest.clone(), files: files.clone() };
        format!("{}{:#}\n", self.armour, serde_json::json!(contents))
    }
}

fn is_strong_and_known(key: &PublicKey) -> bool {
    match key.algorithm() {
        Algorithm::Ed25519 | Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => true,
        Algorithm::Ecdsa { curve } => curve != EcdsaCurve::NistP521,
        _ => key.key_data().rsa().is_some_and(|rsa| rsa.key_size() >= MIN_RSA_BITS),
    }
}

/// The `signatures` table of the operator's rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Signers {
    /// Whether every version must be signed by one of `publishers`.
    pub required: bool,
    /// Wins over `publishers`.
    pub withdrawn: BTreeSet<Signer>,
    /// Trusted keys, by a name of the operator's choice.
    pub publishers: BTreeMap<String, Signer>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error(
        "the operator requires a trusted signature, and this version has none; sign it with `skillkey sign`"
    )]
    Unsigned,
    #[error(
        "the signer {0} is not in the operator's `signatures.publishers`; have a trusted publisher sign it"
    )]
    Foreign(Signer),
    #[error(
        "the signer {0} is in the operator's `signatures.withdrawn`; have it signed with another key"
    )]
    Withdrawn(Signer),
}

impl Signers {
    pub fn admit(&self, signer: Option<&Signer>) -> Result<(), Distrust> {
        match signer {
            Some(key) if self.withdrawn.contains(key) => Err(Distrust::Withdrawn(key.clone())),
            _ if !self.required => Ok(()),
            Some(key) if self.publisher(key).is_some() => Ok(()),
            Some(key) => Err(Distrust::Foreign(key.clone())),
            None => Err(Distrust::Unsigned),
        }
    }

    /// The name under which the operator trusts this key.
    pub fn publisher(&self, signer: &Signer) -> Option<&str> {
        let (name, _) = self.publishers.iter().find(|(_, key)| *key == signer)?;
        (!self.withdrawn.contains(signer)).then_some(name)
    }
}
