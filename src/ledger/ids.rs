//! Identifiers, and the short texts that callers put in the ledger.

use std::str::FromStr;

use crate::secret::random_hex;
use crate::text::{Invalid, is_invisible, parsed_string};
use crate::time::Timestamp;

/// Declares `<tag>_<32 hex digits>`. The time comes first, so indexes grow at their end.
macro_rules! id {
    ($name:ident, $tag:literal, $what:literal) => {
        parsed_string!($name);

        impl $name {
            pub fn fresh() -> Self {
                Self(format!("{}_{:012x}{}", $tag, Timestamp::now().millis(), random_hex::<10>()))
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                match text.strip_prefix(concat!($tag, "_")) {
                    Some(hex) if hex.len() == 32 && hex.bytes().all(|b| b.is_ascii_hexdigit()) => {
                        Ok(Self(text.into()))
                    }
                    _ => {
                        Err(Invalid(format!("`{text}` is not the ID of a {} ({}_…)", $what, $tag)))
                    }
                }
            }
        }
    };
}

id!(CredentialId, "cred", "credential");
id!(RunId, "run", "run");
id!(RevocationId, "rev", "revocation");
id!(RequestId, "req", "request");
id!(FindingId, "find", "finding");

parsed_string! {
    /// Vault's handle on a token: enough to look it up or revoke it, never to use it.
    Accessor
}

impl FromStr for Accessor {
    type Err = Invalid;

    /// The message leaves the text out, in case someone pasted the token itself.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (handle, namespace) = text.split_once('.').unwrap_or((text, ""));
        let plain = handle.chars().chain(namespace.chars()).all(|c| c.is_ascii_alphanumeric());
        if plain && handle.len() >= 16 && text.len() <= 64 {
            Ok(Self(text.into()))
        } else {
            Err(Invalid("that is not a token accessor, which is 24 letters and digits".into()))
        }
    }
}

parsed_string! {
    /// A caller's own name for something: an instance, a Vault node, an idempotency key.
    Label
}

impl FromStr for Label {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !(1..=255).contains(&text.len()) || text.contains(is_invisible) {
            return Err(Invalid(
                "a label must be 1 to 255 bytes with no control characters".into(),
            ));
        }
        Ok(Self(text.into()))
    }
}

parsed_string! {
    /// Why someone revoked or acknowledged something.
    Reason
}

impl Reason {
    const MAX_CHARS: usize = 4000;

    /// For the broker's own reasons, which are cut short and never refused.
    pub fn abridged(text: &str) -> Self {
        Self(text.chars().take(Self::MAX_CHARS).collect())
    }
}

impl FromStr for Reason {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() || text.chars().count() > Self::MAX_CHARS {
            return Err(Invalid(format!("a reason must be 1 to {} characters", Self::MAX_CHARS)));
        }
        Ok(Self(text.into()))
    }
}
