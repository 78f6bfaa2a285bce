//! Signing in and out.

use askama::Template;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::guard::Form;
use super::page::Frame;
use super::{App, HOME, Shown};
use crate::secret::Secret;

/// No other host can set a cookie of this name, not even a sibling under the same domain.
const COOKIE: &str = "__Host-skillkey_session";
/// For plain HTTP on loopback, where a browser would not keep the other.
const PLAIN_COOKIE: &str = "skillkey_session";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    next: &'a str,
    why: Option<String>,
}

#[derive(Deserialize)]
pub struct SignIn {
    token: Secret,
    #[serde(default)]
    next: String,
}

pub fn key(headers: &HeaderMap) -> Option<Secret> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let cookies: Vec<_> =
        lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('=')).collect();
    let named = |wanted| cookies.iter().find(|(name, _)| name.trim() == wanted);
    let plain = || {
        let address =
            format!("http://{}", headers.get(header::HOST)?.to_str().ok()?).parse().ok()?;
        named(PLAIN_COOKIE).filter(|_| crate::transport::is_private(&address))
    };
    named(COOKIE).or_else(plain).map(|(_, key)| key.to_string().into())
}

/// The form, in place of the page at `next`.
pub fn ask(next: &str, why: Option<String>) -> Shown {
    let page = Frame::new(None, "Sign in").around(&SignInPage { next, why })?;
    Ok((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response())
}

pub async fn sign_in(app: App, headers: HeaderMap, Form(form): Form<SignIn>) -> Shown {
    // Only ever to a page of our own.
    let is_ours =
        form.next.starts_with(HOME) && form.next.is_ascii() && form.next.parse::<Uri>().is_ok();
    let next = if is_ours { &form.next } else { HOME };
    match app.open_session(&form.token.expose().trim().to_owned().into()).await {
        Ok(key) => Ok((cookie(&headers, key.expose()), Redirect::to(next)).into_response()),
        Err(problem) if problem.is_transient() => Err(problem),
        Err(problem) => ask(next, Some(problem.detail)),
    }
}

pub async fn sign_out(app: App, headers: HeaderMap) -> Shown {
    if let Some(key) = key(&headers) {
        app.close_session(&key).await?;
    }
    Ok((cookie(&headers, "; Max-Age=0"), Redirect::to(HOME)).into_response())
}

/// `Secure`, unless the browser itself is on plain HTTP: only it knows what a proxy did on the way.
fn cookie(request: &HeaderMap, value: &str) -> [(header::HeaderName, String); 1] {
    let is_plain =
        request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"http:"));
    let (name, path, secure) =
        if is_plain { (PLAIN_COOKIE, HOME, "") } else { (COOKIE, "/", "; Secure") };
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Path={path}; HttpOnly; SameSite=Strict{secure}"),
    )]
}
