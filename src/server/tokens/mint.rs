//! Makes a credential from a sign-in: the refresh token itself, or tokens that name repositories.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::sync::{Mutex as AsyncMutex, watch};

use super::{
    connection::{Connection, SignedIn},
    refreshed::FailedAttempt,
};
use crate::{
    azure::{
        acr::{
            Token, {self},
        },
        claims::Claims,
    },
    clock,
    config::Grant,
    rules::{
        access::{
            packing::{
                Group, {self},
            },
            scope,
        },
        problem::{Kind, Problem},
        secret::{
            credential::{Credential, USERNAME},
            entitlement::{Entitlement, Signer},
            offer::Urgency,
        },
    },
};

/// How many of one credential's tokens may be in a queue at once, so that a team with a thousand
/// names delays the others little more than one with a few.
const TOKENS_AT_ONCE: usize = 4;

/// What a credential is to be made for.
pub struct TokenOrder {
    pub grant: Arc<Grant>,
    pub names: Vec<String>,
    /// The Secret's own entry, if those of its tokens whose names do not change may stay. Adding a
    /// name to a full Secret then takes a few calls instead of dozens.
    pub reusable: Option<Credential>,
    /// Given where the identity is that namespace's own.
    pub namespace: Option<Arc<str>>,
    /// `None` for a fixed grant, whose calls wait in no queue.
    pub urgency: Option<Urgency>,
}

impl TokenOrder {
    /// The Secret's token for this group's key, if it names the same repositories.
    fn reusable_token(&self, group: &Group) -> Option<Token> {
        let held = self.reusable.as_ref()?;
        let secret = match group.path {
            "" => &held.password,
            path => held.paths.get(path)?,
        };
        (Claims::of(secret).repositories()? == group.names).then(|| Token {
            secret: secret.clone(),
            lifetime: held.lifetime,
        })
    }
}

pub struct Minted {
    pub credential: Arc<Credential>,
    /// Other namespaces can use these tokens for as long as this is kept.
    _shared: Vec<Arc<SharedToken>>,
}

/// With what is doubtful about the credential.
type MintResult = Result<(Minted, Option<Problem>), FailedAttempt>;

/// Whose a token is, and the repositories that it names. One text takes less room than a list.
type TokenKey = (Signer, String);

#[derive(Default)]
pub struct Minter {
    /// How long this identity's tokens are before any name is added.
    overhead: AtomicUsize,
    shared: Mutex<HashMap<TokenKey, Weak<SharedToken>>>,
}

/// A token for one list of names. Teams that are granted the same ones share it.
#[derive(Default)]
struct SharedToken {
    latest: watch::Sender<Option<(Token, Option<Problem>)>>,
    calling: AsyncMutex<()>,
}

/// What ACR made of one list of names.
enum TokenAnswer {
    /// With what is doubtful about it.
    Token(Token, Option<Problem>),
    /// The identity may pull none of the names, which must not cost it the other lists.
    CanPullNothing(Problem),
    /// The names have to be packed again, now that the overhead is known.
    TooLong,
}

impl Minter {
    pub async fn mint(
        &self,
        connection: &Connection,
        signed_in: &SignedIn,
        order: &TokenOrder,
    ) -> MintResult {
        if order.grant.rights.patterns().is_none() {
            return whole_registry(connection, signed_in, order).await;
        }
        let probes = order
            .names
            .is_empty()
            .then(|| scope::probes(&order.grant.rights));
        let names = order.names.iter().chain(probes.iter().flatten());
        let names: Vec<_> = names.map(String::as_str).collect();
        loop {
            let overhead = self.overhead.load(Ordering::Relaxed);
            let mut asking = Vec::new();
            for group in packing::pack(&names, overhead.max(packing::LEAST_OVERHEAD)) {
                asking.push(async move {
                    // A token that was read from a Secret is never shared with another namespace.
                    if let Some(token) = order.reusable_token(&group) {
                        return Ok((group.path, TokenAnswer::Token(token, None), None));
                    }
                    let names: Vec<_> = group.names.into_iter().map(String::from).collect();
                    let shared = self.shared_token(&signed_in.signer, &names);
                    let answer = self.ask(connection, signed_in, &shared, &names, order.urgency);
                    Ok::<_, Problem>((group.path, answer.await?, Some(shared)))
                });
            }
            let answers = stream::iter(asking).buffered(TOKENS_AT_ONCE);
            if let Some(result) = assemble(signed_in, order, answers.try_collect().await?) {
                return result;
            }
        }
    }

    fn shared_token(&self, signer: &Signer, names: &[String]) -> Arc<SharedToken> {
        let mut all = self.shared.lock();
        if all.len() == all.capacity() {
            all.retain(|_, shared| shared.strong_count() > 0);
        }
        let known = all.entry((signer.clone(), names.join(" "))).or_default();
        let shared = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&shared);
        shared
    }

    /// Waits for a turn to ask ACR, unless another namespace brings the same token first.
    async fn ask(
        &self,
        connection: &Connection,
        signed_in: &SignedIn,
        shared: &SharedToken,
        names: &[String],
        urgency: Option<Urgency>,
    ) -> Result<TokenAnswer, Problem> {
        let is_fresh = |latest: &Option<(Token, _)>| {
            let mut tokens = latest.iter();
            tokens.any(|(token, _)| {
                token.lifetime.due(0.5, connection.context.schedule()) > clock::now()
            })
        };
        let mut changes = shared.latest.subscribe();
        let brought = async { changes.wait_for(is_fresh).await.ok()?.clone() };
        let turn = async {
            (
                connection.limits.turn(urgency).await,
                shared.calling.lock().await,
            )
        };
        let _turn = tokio::select! {
            biased;
            Some((token, doubt)) = brought => return Ok(TokenAnswer::Token(token, doubt)),
            turn = turn => turn,
        };

        connection.limits.end_of_pause().await;
        let (http, server) = (&connection.http, &connection.identity.server);
        let reply = acr::scoped(http, server, &signed_in.refresh, names).await;
        let (token, assessment) = reply.inspect_err(|problem| connection.limits.heed(problem))?;
        let length = token.secret.expose_secret().len();
        if length > packing::MAX_PASSWORD && names.len() > 1 {
            let overhead = length.saturating_sub(packing::length_of(names));
            self.overhead.fetch_max(overhead, Ordering::Relaxed);
            return Ok(TokenAnswer::TooLong);
        }
        Ok(match assessment {
            Ok(assessment) => {
                shared
                    .latest
                    .send_replace(Some((token.clone(), assessment.doubt.clone())));
                TokenAnswer::Token(token, assessment.doubt)
            }
            Err(problem) => TokenAnswer::CanPullNothing(problem),
        })
    }
}

async fn whole_registry(
    connection: &Connection,
    signed_in: &SignedIn,
    order: &TokenOrder,
) -> MintResult {
    let (grant, refresh) = (&order.grant, &signed_in.refresh);
    connection.limits.end_of_pause().await;
    let assessment = acr::assess(
        &connection.http,
        &grant.server,
        &grant.rights,
        refresh,
        order.namespace.as_deref(),
    );
    let assessment = assessment
        .await
        .inspect_err(|problem| connection.limits.heed(problem))?;
    let minted = Minted {
        credential: credential(signed_in, order, refresh).into(),
        _shared: Vec::new(),
    };
    Ok((minted, assessment.doubt))
}

/// `answers` are by path, with the host's own first. `None` if one of them was too long.
fn assemble(
    signed_in: &SignedIn,
    order: &TokenOrder,
    answers: Vec<(&str, TokenAnswer, Option<Arc<SharedToken>>)>,
) -> Option<MintResult> {
    let (mut made, mut problem, mut all_shared) = (None, None, Vec::new());
    for (path, answer, shared) in answers {
        match answer {
            TokenAnswer::TooLong => return None,
            TokenAnswer::CanPullNothing(refusal) => _ = problem.get_or_insert(refusal),
            TokenAnswer::Token(token, doubt) => {
                let made = made.get_or_insert_with(|| credential(signed_in, order, &token));
                made.lifetime = made.lifetime.together_with(token.lifetime);
                made.paths
                    .extend((!path.is_empty()).then(|| (path.into(), token.secret)));
                problem = problem.or(doubt);
                all_shared.extend(shared);
            }
        }
    }
    let Some(made) = made else {
        return Some(Err(FailedAttempt {
            problem: problem
                .unwrap_or_else(|| Kind::Refused.because("No repository can be named.")),
            discards_last: true,
        }));
    };
    let minted = Minted {
        credential: made.into(),
        _shared: all_shared,
    };
    Some(Ok((minted, problem)))
}

/// With `token` under the host's key.
fn credential(signed_in: &SignedIn, order: &TokenOrder, token: &Token) -> Credential {
    let entitlement = Entitlement {
        grant: order.grant.clone(),
        signer: signed_in.signer.clone(),
    };
    Credential {
        server: order.grant.server.clone(),
        terms: entitlement.terms(),
        lifetime: token.lifetime,
        names: order.names.clone(),
        username: USERNAME.into(),
        password: token.secret.clone(),
        paths: [].into(),
    }
}
