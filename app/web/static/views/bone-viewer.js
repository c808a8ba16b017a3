// A rotatable 3D view of a scan, with the measured face and the excluded areas coloured.

import { createElement } from "../lib/dom.js";
import * as three from "../vendor/three/three.min.js";

const COLORS = { bone: "#e4dccb", face: "#3f8fd6", excluded: "#d0473b", background: "#2b333c" };
// The face is coloured down to this depth behind its plane, relative to its radius.
const FACE_DEPTH_RATIO = 0.25;
const MAX_CLICK_DISTANCE_PX = 4;

const decodeArray = (ArrayType, base64) =>
  new ArrayType(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);

/**
 * Shows the response `preview` of /v1/age/preview. A click on the bone calls `onPick` with the point.
 * All points are in the file's coordinates. Throws without WebGL.
 */
export function createBoneViewer(preview, onPick) {
  const canvas = createElement("canvas.bone-view", { role: "img", "aria-label": "3D view of the bone" });
  const context = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
  if (!context) throw new Error("this browser has no WebGL. You can still type coordinates below.");
  const renderer = new three.WebGLRenderer({ canvas, context });
  renderer.setClearColor(COLORS.background);
  const origin = new three.Vector3(...preview.origin);
  const convertToLocalPoint = (point) => new three.Vector3(...point).sub(origin);

  const positions = new three.BufferAttribute(decodeArray(Float32Array, preview.vertices), 3);
  const colors = new three.BufferAttribute(new Float32Array(3 * positions.count), 3);
  const geometry = new three.BufferGeometry()
    .setAttribute("position", positions)
    .setAttribute("color", colors)
    .setIndex(new three.BufferAttribute(decodeArray(Uint32Array, preview.triangles), 1));
  geometry.computeBoundingSphere();
  // Flat shading on both sides does not depend on the file's winding.
  const material = new three.MeshLambertMaterial({
    vertexColors: true,
    flatShading: true,
    side: three.DoubleSide,
  });
  const bone = new three.Mesh(geometry, material);

  const { center, radius } = geometry.boundingSphere;
  const camera = new three.PerspectiveCamera(30, 1, radius / 100, radius * 100);
  const light = new three.DirectionalLight("white", 2.2);
  light.position.set(-0.6, 0.7, 1);
  camera.add(light, light.target);
  const scene = new three.Scene().add(bone, camera, new three.HemisphereLight("white", "#bbbbbb", 0.9));
  const target = preview.face ? convertToLocalPoint(preview.face.center) : center;
  const direction = new three.Vector3(...(preview.face?.normal ?? [0, 0, 1]));
  camera.up.set(...(Math.abs(direction.z) < 0.8 ? [0, 0, 1] : [0, 1, 0]));
  camera.position.copy(target).addScaledVector(direction, 3.6 * radius);
  const controls = new three.OrbitControls(camera, canvas);
  controls.target.copy(target);
  controls.update();

  const renderScene = () => renderer.render(scene, camera);
  controls.addEventListener("change", renderScene);
  const observer = new ResizeObserver(
    ([
      {
        contentRect: { width, height },
      },
    ]) => {
      if (!width) return;
      renderer.setSize(width * devicePixelRatio, height * devicePixelRatio, false);
      camera.aspect = width / height;
      camera.updateProjectionMatrix();
      renderScene();
    },
  );
  observer.observe(canvas);

  let pointerDown = null;
  canvas.addEventListener("pointerdown", (event) => {
    pointerDown = event;
  });
  canvas.addEventListener("click", ({ offsetX: x, offsetY: y }) => {
    if (!pointerDown || Math.hypot(x - pointerDown.offsetX, y - pointerDown.offsetY) > MAX_CLICK_DISTANCE_PX)
      return;
    const raycaster = new three.Raycaster();
    const pointer = new three.Vector2((2 * x) / canvas.clientWidth - 1, 1 - (2 * y) / canvas.clientHeight);
    raycaster.setFromCamera(pointer, camera);
    const [hit] = raycaster.intersectObject(bone);
    if (hit) onPick(hit.point.add(origin).toArray());
  });

  /** `face` is null or has `center`, `radius` and optionally `normal`. `exclusions` are [x, y, z, radius]. */
  function showMarks(face, exclusions) {
    const [boneColor, faceColor, excludedColor] = Object.values(COLORS).map((name) => new three.Color(name));
    const faceCenter = face && convertToLocalPoint(face.center);
    const normal = new three.Vector3(...(face?.normal ?? [0, 0, 0]));
    const spheres = exclusions.map((sphere) => [convertToLocalPoint(sphere.slice(0, 3)), sphere[3]]);
    const point = new three.Vector3();
    for (let index = 0; index < positions.count; index += 1) {
      point.fromBufferAttribute(positions, index);
      const isExcluded = spheres.some(([sphereCenter, limit]) => point.distanceTo(sphereCenter) < limit);
      const isFace =
        face &&
        point.sub(faceCenter).length() < face.radius &&
        point.dot(normal) > -FACE_DEPTH_RATIO * face.radius;
      colors.setXYZ(index, ...(isExcluded ? excludedColor : isFace ? faceColor : boneColor));
    }
    colors.needsUpdate = true;
    renderScene();
  }

  function disposeViewer() {
    observer.disconnect();
    for (const resource of [controls, geometry, material, renderer]) resource.dispose();
    renderer.forceContextLoss();
  }

  return { canvas, showMarks, disposeViewer };
}
