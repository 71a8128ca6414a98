"""A Flask site with sign-up and sessions that expire. All its workers share one database.

From the repository's root:

    pip install . flask gunicorn
    cd docs/examples/signups
    gunicorn --preload --workers 3 --threads 4 website:app

Run `python who.py` from that folder in a second terminal, to see who is signed in. In a third:

    curl -c jar -d email=ann@example.com -d password=correct-horse 127.0.0.1:8000/signup
    curl -b jar 127.0.0.1:8000/me

1. Send that sign-up again. The email is taken.
2. Run `localsync backup signups saved.sqlite3`, and then `localsync delete signups --yes`. The site
   goes on serving, and Ann is no longer signed in.
3. Run `localsync restore signups saved.sqlite3 --yes`. She is back.
4. Run `curl -b jar -d seconds=5 127.0.0.1:8000/stay`. Five seconds later she leaves who.py's list.

Beyond one machine, serve it by HTTPS, and limit how often a password can be tried.
"""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass
from uuid import UUID, uuid4

from flask import Flask, Response, abort, jsonify, request
from werkzeug.exceptions import HTTPException
from werkzeug.security import check_password_hash, generate_password_hash

from localsync import F, KeyNotFoundError, UniqueError, blocking

LONGEST_STAY = 3600  # seconds


@dataclass
class User:
    id: UUID
    email: str
    password_hash: str


@dataclass
class Session:
    id: str  # a digest of the cookie, so that a copy of the database signs no one in
    email: str
    until: float


# This runs once, before gunicorn forks. After a delete or a restore, the next call reconnects.
db = blocking.connect("signups")
users = db.collection("users", schema=User, indexes=[F.email], unique=["email"])
sessions = db.collection("sessions", schema=Session, expires="until")

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 4096


@app.post("/signup")
def sign_up() -> tuple[Response, int]:
    email, password = credentials()
    if not (re.fullmatch(r"[^@\s]+@[^@\s]+", email) and email.isprintable()):
        abort(400, "that is no email address")
    if len(password) < 8:
        abort(400, "a password needs at least 8 characters")
    user = User(uuid4(), email, generate_password_hash(password))  # slow, so before the lock
    try:
        with db.transaction():
            users.insert(user)  # with no look first: the rule decides between racing requests
            return start_session(user), 201
    except UniqueError:
        abort(409, "that email is taken")


@app.post("/signin")
def sign_in() -> Response:
    email, password = credentials()
    user = users.where(F.email == email).first()
    if user is not None and check_password_hash(user.password_hash, password):
        with db.transaction():
            if users.get(user.id) == user:  # it may have gone while the password was checked
                return start_session(user)
    abort(401, "wrong email or password")


@app.get("/me")
def me() -> Response:
    session = sessions.get(session_key())  # never one that has expired
    if session is None:
        abort(401, "not signed in")
    return describe(session)


@app.post("/stay")
def stay() -> Response:
    """Make the session end `seconds` from now."""
    seconds = request.form.get("seconds", 0, type=int)
    if not 0 < seconds <= LONGEST_STAY:
        abort(400, f"seconds must be from 1 to {LONGEST_STAY}")
    try:
        return describe(sessions.update(session_key(), {"until": time.time() + seconds}))
    except KeyNotFoundError:
        abort(401, "not signed in")


@app.post("/signout")
def sign_out() -> Response:
    sessions.delete(session_key(), missing_ok=True)
    response = Response(status=204)
    response.delete_cookie("token")
    return response


@app.errorhandler(HTTPException)
def explain(error: HTTPException) -> tuple[Response, int]:
    return jsonify(error=error.description), error.code or 500


def credentials() -> tuple[str, str]:
    return request.form["email"].strip().lower(), request.form["password"]


def start_session(user: User) -> Response:
    token = secrets.token_urlsafe(32)
    session = sessions.insert(Session(digest(token), user.email, time.time() + LONGEST_STAY))
    response = describe(session)
    response.set_cookie("token", token, httponly=True, samesite="Lax", secure=request.is_secure)
    return response


def describe(session: Session) -> Response:
    return jsonify(email=session.email, until=session.until)


def session_key() -> str:
    return digest(request.cookies.get("token", ""))


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
