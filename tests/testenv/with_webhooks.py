"""Serves the webhooks of manifests/ while the command in its arguments runs."""
import base64, http.server, json, os, ssl, subprocess, sys, threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = review["response"] = {"uid": request["uid"]}
        if self.path.startswith("/convert"):
            objects = [dict(each, apiVersion=request["desiredAPIVersion"], converted=True) for each in request["objects"]]
            response.update(result={"status": "Success"}, convertedObjects=objects)
        elif self.path.startswith("/stamp"):
            patch = json.dumps([{"op": "add", "path": "/stamped", "value": True}])
            response.update(allowed=True, patchType="JSONPatch", patch=base64.b64encode(patch.encode()).decode())
        else:
            response.update(allowed=request["name"] != "unwanted", status={"message": "the webhook says no"})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        body = json.dumps(review).encode()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["LOCALKUBE_WEBHOOK_PORT"])), Handler)
tls, folder = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), os.environ["LOCALKUBE_WEBHOOK_CERT_DIR"]
tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
