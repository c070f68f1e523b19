"""A mock of the Hub on loopback, with the routes that its real client needs to push and download models."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

from huggingface_hub import ModelCard

TOKEN = "hf_test"
WRITABLE_OWNER = "team"
DATASET_TYPE_PATTERN = re.compile(r"(?:[\w-]+/)?[\w.-]+", re.ASCII)


def compute_digest(data):
    return hashlib.sha1(data).hexdigest()


class HubRequestHandler(BaseHTTPRequestHandler):
    """`server.repositories` maps each repository's id to its files. All branches share them."""

    def log_message(self, *args):
        pass

    def send_reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def compute_commit_id(self, repository):
        files = self.server.repositories[repository]
        return compute_digest(b"".join(name.encode() + data for name, data in files.items()))

    def create_repository(self, request):
        repository = "{organization}/{name}".format(**request)
        is_private = request.get("private") or request.get("visibility") == "private"
        if is_private and repository not in self.server.repositories:
            self.server.private_repositories.add(repository)
        self.server.repositories.setdefault(repository, {})
        self.send_reply({"url": f"http://{self.headers['Host']}/{repository}"})

    def validate_card(self, content):
        results = ModelCard(content).data.eval_results or []
        errors = [
            {"message": each.dataset_type} for each in results if not DATASET_TYPE_PATTERN.fullmatch(each.dataset_type)
        ]
        self.send_reply({"errors": errors}, 400 if errors else 200)

    def commit_files(self, repository, body):
        files = self.server.repositories[repository]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        commit = self.compute_commit_id(repository)
        self.send_reply(
            {"commitUrl": f"http://{self.headers['Host']}/{repository}/commit/{commit}", "commitOid": commit}
        )

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if path == "/api/repos/create":
            return self.create_repository(json.loads(body))
        if path == "/api/validate-yaml":
            return self.validate_card(json.loads(body)["content"])
        repository, action, revision = re.match(r"/api/models/([^/]+/[^/]+)/([\w-]+)/?(.*)", path).groups()
        if action == "branch":
            self.server.branches.add((repository, revision))
            return self.send_reply({})
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send_reply({"files": [{"path": file["path"]} | modes for file in json.loads(body)["files"]]})
        return self.commit_files(repository, body)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path == "/api/whoami-v2":
            return self.send_reply({"name": "user"}, 200 if self.headers["Authorization"] == f"Bearer {TOKEN}" else 401)
        match = re.match(r"(?:/api/models)?/([^/]+/[^/]+)(?:/([\w-]+)(?:/[^/]+/?(.*))?)?", path)
        if not match or match[1] not in self.server.repositories:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        repository, action, name = match.groups()
        files, commit = self.server.repositories[repository], self.compute_commit_id(repository)
        if action == "auth-check":
            return self.send_reply({}, 200 if repository.startswith(f"{WRITABLE_OWNER}/") else 403)
        if action in (None, "revision"):
            is_private, siblings = (
                repository in self.server.private_repositories,
                [{"rfilename": each} for each in files],
            )
            return self.send_reply(
                {"id": repository, "sha": commit, "private": is_private, "tags": [], "siblings": siblings}
            )
        if action == "tree" and not name:
            return self.send_reply(
                [
                    {"type": "file", "path": each, "size": len(data), "oid": compute_digest(data)}
                    for each, data in files.items()
                ]
            )
        if name in files:
            return self.send_reply(files[name], ETag=f'"{compute_digest(files[name])}"', X_Repo_Commit=commit)
        return self.send_reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)

    do_HEAD = do_GET
