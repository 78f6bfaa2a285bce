//! Registers each route together with its guard and its description, so that none can lack either.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::{Method, header};
use axum::routing::{MethodFilter, get, on};
use axum::{Router, middleware};
use bytes::Bytes;

use super::guard::guard;
use super::openapi::{Access, Document, JSON, Signature};
use crate::api::Code;
use crate::broker::Broker;
use crate::policy::Action;

pub struct Table {
    router: Router<Arc<Broker>>,
    document: Document,
    broker: Arc<Broker>,
}

impl Table {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { router: Router::new(), document: Document::new(), broker }
    }

    /// `path` is under `/v1/`, unless it starts with `/`. `needs` is none if any caller will do.
    pub fn add<H: Handler<T, Arc<Broker>> + Signature<A>, T: 'static, A>(
        mut self,
        method: Method,
        path: &str,
        needs: impl Into<Option<Action>>,
        handler: H,
        summary: &str,
    ) -> Self {
        let path = if path.starts_with('/') { path.into() } else { format!("/v1/{path}") };
        let needs = needs.into();
        self.document.add::<H, A>(&method, &path, Access::Guarded(needs), summary);
        let guard = middleware::from_fn_with_state((self.broker.clone(), needs), guard);
        let Ok(method) = MethodFilter::try_from(method) else { return self };
        Self { router: self.router.route(&path, on(method, handler.layer(guard))), ..self }
    }

    pub fn add_public<H: Handler<T, Arc<Broker>> + Signature<A>, T: 'static, A>(
        mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) -> Self {
        self.document.add::<H, A>(&Method::GET, path, Access::Public, summary);
        Self { router: self.router.route(path, get(handler)), ..self }
    }

    pub fn finish(self) -> Router {
        let description = Bytes::from(self.document.finish().to_string());
        self.router
            .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, JSON)], description)))
            .fallback(async || Code::NotFound.because("there is no such route"))
            .method_not_allowed_fallback(async || {
                Code::MethodNotAllowed.because("this route takes another method")
            })
            .with_state(self.broker)
    }
}
