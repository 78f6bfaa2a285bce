//! The frame around every page, and how outside text gets into one.

use std::fmt::{self, Display};

use askama::Template;
use askama::filters::{Escaper, Html};
use axum::Extension;
use axum::http::header;
use axum::response::{self, IntoResponse, Response};

use super::Shown;
use crate::api::{Code, Problem};
use crate::manifest::Digest;
use crate::policy::{Action, Caller};
use crate::server::openapi::PROBLEM;
use crate::text::Inert;
use crate::time::Timestamp;

/// Every value in a template passes through this, by `askama.toml`: markup stays text, and so do
/// the characters that would hide or reorder it.
#[derive(Clone, Copy)]
pub struct Escape;

impl Escaper for Escape {
    fn write_escaped_str<W: fmt::Write>(&self, page: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(page, &Inert(text).to_string())
    }
}

/// Someone who is signed in.
#[derive(Clone)]
pub struct Visit {
    pub caller: Caller,
    /// What each of their forms must repeat.
    pub csrf: Digest,
}

pub type Who = Extension<Visit>;

impl Visit {
    /// `section` is the name of its link in the header.
    pub fn show(&self, section: &str, title: impl Display, page: &impl Template) -> Shown {
        Frame { section, ..Frame::new(Some(self), title) }.around(page)
    }

    pub fn may_audit(&self) -> bool {
        self.caller.can(Action::ReadEverything)
    }

    pub fn may_revoke(&self) -> bool {
        self.caller.can(Action::Revoke)
    }

    pub fn sees_all_skills(&self) -> bool {
        self.caller.require_skill(None).is_ok()
    }

    fn sections(&self) -> impl Iterator<Item = (&str, &str)> {
        let sections = [
            ("Skills", "/console", true),
            ("Credentials", "/console/credentials", self.may_audit() && self.sees_all_skills()),
            ("Findings", "/console/findings", self.may_audit() && self.sees_all_skills()),
            ("Operations", "/console/operations", self.caller.can(Action::ReadOperations)),
            ("Revocations", "/console/revocations", self.may_audit()),
        ];
        sections.into_iter().filter_map(|(name, link, is_open)| is_open.then_some((name, link)))
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
pub struct Frame<'a> {
    visit: Option<&'a Visit>,
    section: &'a str,
    title: String,
    /// Rendered by another template.
    body: String,
}

impl<'a> Frame<'a> {
    pub fn new(visit: Option<&'a Visit>, title: impl Display) -> Self {
        Self { visit, section: "", title: title.to_string(), body: String::new() }
    }

    pub fn around(self, page: &impl Template) -> Shown {
        let whole = page.render().and_then(|body| Self { body, ..self }.render());
        Ok(response::Html(whole.map_err(|error| Code::Internal.because(error))?).into_response())
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    problem: &'a Problem,
    /// The pages with the buttons may be the very ones that cannot be shown.
    offers_revocation: bool,
}

/// Makes a page of a problem document, and passes any other response on.
pub fn explain(response: Response, visit: Option<&Visit>) -> Response {
    let is_document = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == PROBLEM);
    let Some(problem) = response.extensions().get::<Problem>().filter(|_| is_document) else {
        return response;
    };
    let offers_revocation = problem.is_transient() && visit.is_some_and(Visit::may_revoke);
    let page =
        Frame::new(visit, &problem.title).around(&ProblemPage { problem, offers_revocation });
    // The extensions are for the log.
    (response.status(), response.extensions().clone(), page).into_response()
}

/// Such as `2027-01-31 09:30:00`. The footer says that it is UTC.
pub fn clock(time: &Timestamp) -> String {
    format!("{time:.19}").replace('T', " ")
}

/// Such as `1,204`.
pub fn grouped(count: &u64) -> String {
    indicatif::HumanCount(*count).to_string()
}

/// Such as `use after revocation`.
pub fn spaced(name: impl Display) -> String {
    name.to_string().replace('_', " ")
}
