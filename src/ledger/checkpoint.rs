//! Checkpoints: C2SP signed notes that commit to the first `size` entries.

use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::{constant_time, hmac};
use serde::{Deserialize, Serialize};
use signed_note::{Note, Signer, StandardSigner, StandardVerifier, Verifier, VerifierList};
use tlog_tiles::Hash;

use super::{Frontier, Tampering};
use crate::secret::{Secret, random_hex};
use crate::text::{Invalid, parsed_string};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub size: u64,
    pub root: Hash,
    pub signed_at: Timestamp,
    pub excerpt: Option<Excerpt>,
}

/// The broker's word that a filtered export holds exactly the entries that matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// Of a tree over just those entries, in base64.
    pub root: String,
    pub filter: serde_json::Value,
}

/// The one extension line of our checkpoints.
#[derive(Serialize, Deserialize)]
struct Extension {
    signed_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    excerpt: Option<Excerpt>,
}

/// Kept in a file and never in the database, so that write access to one cannot forge the other.
pub struct SigningKey {
    signer: StandardSigner,
    public: PublicKey,
    seal: Seal,
}

/// Marks each commit's tree as the broker's own, at a fraction of a signature's cost. Without it,
/// the broker would sign whatever history someone had put in its database.
#[derive(Clone)]
pub struct Seal(Arc<hmac::Key>);

impl Seal {
    pub fn of(&self, tree: &Frontier) -> String {
        hex::encode(hmac::sign(&self.0, format!("tree {} {}", tree.size(), tree.root()).as_bytes()))
    }

    pub fn matches(&self, tree: &Frontier, seal: &str) -> bool {
        constant_time::verify_slices_are_equal(self.of(tree).as_bytes(), seal.as_bytes()).is_ok()
    }
}

impl SigningKey {
    /// The text of a new key file: the private key, then the public key.
    pub fn generate() -> Secret {
        let origin = format!("skillkey/{}", random_hex::<8>());
        let (private, public) = signed_note::generate_key(&mut rand_core::OsRng, &origin);
        format!("{private}\n{public}\n").into()
    }

    pub fn parse(file: &Secret) -> Result<Self, Invalid> {
        let read = || {
            let mut lines = file.expose().split_whitespace();
            let private = lines.next()?;
            let signer = StandardSigner::new(private).ok()?;
            let seal = Seal(hmac::Key::new(hmac::HMAC_SHA256, private.as_bytes()).into());
            let public: PublicKey = lines.next()?.parse().ok()?;
            (public.verifier().ok()?.key_id() == signer.key_id()).then_some(Self {
                signer,
                public,
                seal,
            })
        };
        read().ok_or_else(|| {
            Invalid("it is not a private ledger key followed by its public key".into())
        })
    }

    pub fn seal(&self) -> Seal {
        self.seal.clone()
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn sign(&self, checkpoint: Checkpoint) -> Result<String, Invalid> {
        let Checkpoint { size, root, signed_at, excerpt } = checkpoint;
        let sign = || {
            let extension = serde_json::to_string(&Extension { signed_at, excerpt }).ok()? + "\n";
            let body =
                tlog_tiles::Checkpoint::new(self.signer.name(), size, root, &extension).ok()?;
            let mut note = Note::new(&body.to_bytes(), &[]).ok()?;
            note.add_sigs(&[&self.signer]).ok()?;
            String::from_utf8(note.to_bytes()).ok()
        };
        sign().ok_or_else(|| Invalid("the checkpoint cannot be signed".into()))
    }
}

parsed_string! {
    /// What `ledger key` prints: `<origin>+<key ID>+<Ed25519 key>`.
    PublicKey
}

impl PublicKey {
    pub fn open(&self, note: &str) -> Result<Checkpoint, Tampering> {
        let open = || {
            let note = Note::from_bytes(note.as_bytes()).ok()?;
            note.verify(&VerifierList::new(vec![Box::new(self.verifier().ok()?)])).ok()?;
            let body = tlog_tiles::Checkpoint::from_bytes(note.text()).ok()?;
            let Extension { signed_at, excerpt } = serde_json::from_str(body.extension()).ok()?;
            Some(Checkpoint { size: body.size(), root: *body.hash(), signed_at, excerpt })
        };
        open().ok_or(Tampering::Signature)
    }

    fn verifier(&self) -> Result<StandardVerifier, signed_note::VerifierError> {
        StandardVerifier::new(&self.0)
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let key = Self(text.trim().into());
        match key.verifier() {
            Ok(_) => Ok(key),
            Err(_) => {
                Err(Invalid("that is not a public key as `skillkey ledger key` prints it".into()))
            }
        }
    }
}
