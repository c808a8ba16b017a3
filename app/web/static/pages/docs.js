import { addPathPrefix } from "../lib/dom.js";
import { getStoredKey } from "../lib/keys.js";
import { startPage } from "../lib/page.js";

startPage(() => {
  const swaggerUi = globalThis.SwaggerUIBundle({
    url: addPathPrefix("/openapi.json"),
    dom_id: "#api-reference",
    // The default validator is on another host.
    validatorUrl: null,
    onComplete: () => getStoredKey() && swaggerUi.preauthorizeApiKey("ApiKey", getStoredKey()),
  });
});
