//! The JSON Schemas of the API's scalars. Each admits all that its type does, and perhaps more.

use super::SearchTerm;
use crate::ledger::{
    Accessor, CredentialId, FindingId, Label, OperationId, PublicKey, Reason, RevocationId, RunId,
};
use crate::manifest::{Digest, FileDigests, PackagePath, Signer, SkillId};
use crate::policy::{ApprovalName, KeyName, Object, SkillGlob, Tool};
use crate::secret::Secret;
use crate::text::scalars;
use crate::time::Timestamp;

scalars! {
    Accessor {"type": "string", "pattern": r"^[A-Za-z0-9]{16,}(\.[A-Za-z0-9]*)?$", "maxLength": 64}
    ApprovalName {"type": "string", "pattern": "^[a-z0-9]+_[a-z0-9.-]+_[0-9a-f]{12}_[0-9a-f]{12}$"}
    CredentialId {"type": "string", "pattern": "^cred_[0-9A-Fa-f]{32}$"}
    Digest {"type": "string", "pattern": "^[0-9a-f]{64}$"}
    FileDigests {"type": "object", "additionalProperties": {"type": "string", "pattern": "^[0-9a-f]{64}$"}}
    FindingId {"type": "string", "pattern": "^find_[0-9A-Fa-f]{32}$"}
    KeyName {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._@-]*(:.+)?$", "maxLength": 255}
    Label {"type": "string", "pattern": r"^[^\x00-\x1f\x7f]+$", "maxLength": 255}
    Object {"type": ["object", "null"]}
    OperationId {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._:-]*$", "maxLength": 128}
    PackagePath {"type": "string", "minLength": 1}
    PublicKey {"type": "string"}
    Reason {"type": "string", "minLength": 1, "maxLength": 4000}
    RevocationId {"type": "string", "pattern": "^rev_[0-9A-Fa-f]{32}$"}
    RunId {"type": "string", "pattern": "^run_[0-9A-Fa-f]{32}$"}
    SearchTerm {"type": "string", "minLength": 1}
    Secret {"type": "string", "format": "password"}
    Signer {"type": "string"}
    SkillGlob {"type": "string", "pattern": r"^[a-z0-9*]+([.-][a-z0-9*]+)*$", "maxLength": 64}
    SkillId {"type": "string", "pattern": "^[a-z0-9]+([.-][a-z0-9]+)*$", "maxLength": 64}
    Timestamp {"type": "string", "description": "RFC 3339, or a date", "pattern": "[0-9]-[0-9]+-[0-9]", "examples": ["2027-01-31T09:30:00.000Z"]}
    Tool {"type": "string", "pattern": "^(@(run|shell|read|write|fetch)|[A-Za-z0-9_./:-]+)$", "maxLength": 128}
}
