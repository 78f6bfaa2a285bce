//! The checks that take the operator's rules.

use std::time::Duration;

use humantime::format_duration;

use super::check::{Check, Subject};
use super::reader::one_of;
use super::source::JUSTIFICATION;
use super::vault_path::Owner;
use super::{FilePath, Manifest, Rules, SkillId, VaultPath, is_default};

impl Check<'_> {
    pub fn under(&mut self, id: &SkillId, rules: &Rules) {
        self.protected_ids(rules);
        self.ceilings(rules);
        self.vault_owners(id, rules);
        self.breaches.extend(rules.objections(self.manifest));
    }

    fn protected_ids(&mut self, rules: &Rules) {
        let Manifest { files, justification, .. } = self.manifest;
        for (key, paths) in
            [("read", &files.read), ("write", &files.write), ("deny_write", &files.deny_write)]
        {
            for path in
                paths.iter().filter(|path| matches!(rules.locate(path), FilePath::Protected(_)))
            {
                self.breach(Subject::item(key, path), format_args!(
                    "`{path}` is neither a full path nor a protected resource; write `${{WORKSPACE}}/{path}`, or {}",
                    one_of(rules.protected_resources.keys())
                ));
            }
        }
        if justification.is_some() && self.manifest.protected_writes(rules).is_empty() {
            self.breach(Subject::key(JUSTIFICATION), format_args!(
                "there is a justification but no protected write; remove it, or name the resource in `files.write`"
            ));
        }
    }

    fn ceilings(&mut self, rules: &Rules) {
        let Manifest { credentials, risk_tier, .. } = self.manifest;
        let ceilings = rules.ceilings(*risk_tier);
        if !is_default(&credentials.ttl) && credentials.ttl_seconds() > ceilings.ttl_seconds {
            let [ttl, ceiling] = [credentials.ttl_seconds(), ceilings.ttl_seconds]
                .map(|seconds| format_duration(Duration::from_secs(seconds.into())));
            self.breach(
                Subject::key("ttl"),
                format_args!(
                    "a `ttl` of {ttl} is over the ceiling of {ceiling} for {risk_tier}; lower it"
                ),
            );
        }
        if !is_default(&credentials.uses) && credentials.uses() > ceilings.uses {
            let (uses, ceiling) = (credentials.uses(), ceilings.uses);
            self.breach(
                Subject::key("uses"),
                format_args!(
                    "{uses} `uses` are over the ceiling of {ceiling} for {risk_tier}; ask for fewer"
                ),
            );
        }
    }

    fn vault_owners(&mut self, id: &SkillId, rules: &Rules) {
        let credentials = &self.manifest.credentials;
        let own = rules.own_prefixes.first().map_or_default(|prefix| prefix.of(id));
        let mut judge = |subject, path: &VaultPath| {
            if rules.owners(path).next().is_none()
                && let Some(meant) = rules.own_prefixes.iter().find_map(|own| own.api_form(path))
            {
                return self.breach(subject, format_args!(
                    "`{path}` is spelled as for `vault kv`, but a manifest takes the API path; write `{meant}`"
                ));
            }
            match rules.owners(path).find(|owner| *owner != Owner::Skill(id.as_str())) {
                Some(Owner::Skill(other)) => self.breach(subject, format_args!(
                    "`{path}` belongs to the skill `{other}`, and this is `{id}`; keep its secrets under `{own}`"
                )),
                Some(Owner::EverySkill) => self.breach(subject, format_args!(
                    "`{path}` covers other skills' secrets; narrow it, as to `{own}*`"
                )),
                None => {}
            }
        };
        for grant in &credentials.vault {
            judge(Subject::item("vault", &grant.path), &grant.path);
        }
        for secret in &credentials.secrets {
            judge(Subject::secret("secrets", secret), &secret.path);
        }
    }
}
