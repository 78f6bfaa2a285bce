//! What names usually mean.

/// Words with spaces between them.
pub struct Words(&'static str);

impl Words {
    pub fn has(&self, word: &str) -> bool {
        self.0.split(' ').any(|known| known == word)
    }
}

/// Folders of code that is not the skill's own work.
pub const ASIDE: Words =
    Words("node_modules site-packages vendor venv __pycache__ test tests __tests__");

/// Taken for programs even where the text may not be a command at all.
pub const PROGRAMS: Words = Words(
    "curl wget jq git gh python python3 node npx uv uvx deno bun ruby perl php ffmpeg sqlite3 psql \
     aws gcloud az kubectl docker bash sh",
);

/// What a shell does itself, and the utilities that an agent uses around any skill.
pub const NOT_PROGRAMS: Words = Words(
    "alias break case cd continue declare done echo esac eval exit export false fi for function \
     getopts in let local mapfile popd printf pushd pwd read readonly return select set shift \
     shopt source test trap true type typeset ulimit umask unset wait which command \
     basename cat chmod cp cut date dirname head ln ls mkdir mktemp mv open rm sleep sort tail tee \
     touch tr uniq wc",
);

/// Words after which the command is still to come.
pub const LEAD_INS: Words = Words("$ ! { if then elif else while until do time exec env nohup");

/// Hosts in URLs that name a format, and that nothing calls.
pub const NAMESPACES: Words = Words(
    "www.w3.org w3.org schema.org json-schema.org purl.org ns.adobe.com www.apache.org \
     schemas.openxmlformats.org schemas.microsoft.com schemas.xmlsoap.org",
);

/// Keys whose client library or program knows the host, so that the skill never spells it: the
/// variables, the host, and how a client expects the key to begin.
const SERVICES: [(Words, &str, Option<&str>); 8] = [
    (Words("ANTHROPIC_API_KEY"), "api.anthropic.com", None),
    (Words("GEMINI_API_KEY"), "generativelanguage.googleapis.com", None),
    (Words("GH_TOKEN GITHUB_TOKEN"), "api.github.com", None),
    (Words("HF_TOKEN"), "huggingface.co", Some("hf_")),
    (Words("NOTION_API_KEY NOTION_TOKEN"), "api.notion.com", None),
    (Words("OPENAI_API_KEY"), "api.openai.com", None),
    (Words("SLACK_BOT_TOKEN"), "slack.com", Some("xoxb-")),
    (Words("STRIPE_API_KEY STRIPE_SECRET_KEY"), "api.stripe.com", None),
];

pub fn service(variable: &str) -> Option<(&'static str, Option<&'static str>)> {
    let (_, host, prefix) = SERVICES.iter().find(|(names, ..)| names.has(variable))?;
    Some((host, *prefix))
}

/// Whether a secret is known to be for one service, or for something that is no web API at all.
pub fn has_its_own_service(variable: &str) -> bool {
    const OWNERS: Words = Words(
        "AWS AZURE GCP GITHUB OPENAI ANTHROPIC SLACK STRIPE NPM PYPI SSH SMTP \
         DB DATABASE PG POSTGRES MYSQL MONGO MONGODB REDIS",
    );
    service(variable).is_some()
        || variable.split('_').next().is_some_and(|first| OWNERS.has(first))
        || ["_DB_PASSWORD", "_DATABASE_URL"].iter().any(|end| variable.ends_with(end))
}

const SECRET_WORDS: Words = Words(
    "KEY APIKEY TOKEN SECRET PASSWORD PASSWD PASS PASSPHRASE PAT JWT COOKIE AUTH BEARER \
     CREDENTIAL DSN WEBHOOK",
);

pub fn sounds_secret(variable: &str) -> bool {
    const ABOUT_A_SECRET: Words = Words(
        "FILE PATH DIR URL URI HOST ENDPOINT NAME HEADER TYPE MODE METHOD PREFIX LIMIT COUNT TTL \
         ENV USER USERNAME SOCK TIMEOUT MS SECONDS",
    );
    const NO_SECRET: Words = Words("PUBLIC PROJECT ISSUE SPACE CACHE SORT PAGE NEXT MAX");
    let name = variable.to_ascii_uppercase();
    let mut words = name.rsplit('_');
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    name.ends_with("WEBHOOK_URL")
        || name.ends_with("DATABASE_URL")
        || (name.split('_').any(|word| SECRET_WORDS.has(word))
            && !ABOUT_A_SECRET.has(last)
            && !NO_SECRET.has(before))
}

/// Whether the skill probably signs with this secret, or puts it in a body or a URL of its own.
pub fn needs_real_value(variable: &str) -> bool {
    const SIGNS: Words = Words("PRIVATE SIGNING HMAC WEBHOOK DSN URL CLIENT AWS TELEGRAM");
    variable.split('_').any(|word| SIGNS.has(word))
}

/// Whether a variable is named after a host, as `TRACKER_API_KEY` is after `api.tracker.example`.
pub fn is_named_after(variable: &str, host: &str) -> bool {
    const GENERIC: Words = Words("API APP ACCESS BOT USER CLIENT SERVICE");
    // Anybody can put a famous name in front of a domain of their own.
    let owner = psl::domain_str(host).unwrap_or(host).split('.').next().unwrap_or(host);
    let owner = owner.replace('-', "").to_ascii_uppercase();
    let words = variable.split('_').filter(|word| !GENERIC.has(word) && !SECRET_WORDS.has(word));
    let words: Vec<_> = words.collect();
    words.contains(&owner.as_str()) || words.concat() == owner
}

pub fn is_placeholder(host: &str) -> bool {
    const SAMPLES: Words = Words("example.com example.org example.net");
    SAMPLES.has(host.trim_start_matches("www."))
        || host.starts_with('*')
        || host.split('.').any(|label| label.starts_with("your") || label.starts_with("xxx"))
}

pub fn is_local_or_numeric(host: &str) -> bool {
    host == "localhost" || host.parse::<std::net::Ipv4Addr>().is_ok()
}
