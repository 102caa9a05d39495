// Uses the page as a reader would, and leaves what it saw in the document.
{
  const map = document.querySelector(".map");
  const pointer = (type, across, down) => {
    const box = map.getBoundingClientRect();
    const position = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
    map.dispatchEvent(new PointerEvent(type, position));
  };
  const nameAt = (across, down) => {
    pointer("pointermove", across, down);
    return document.getElementById("tip").textContent.split("\n")[0];
  };
  const rows = (id) => [...document.getElementById(id).rows].slice(1).map((row) => row.innerText.trim());

  const seen = { summary: rows("summary"), holders: rows("holders"), title: document.title };
  seen.opening = [...document.querySelector("h1 ~ section").children].map((part) => part.innerText);
  seen.marked = [...document.querySelectorAll("canvas")].map((canvas) => {
    const row = canvas.getContext("2d").getImageData(canvas.width - 20, canvas.height / 2, 20, 1).data;
    return row.join().includes("179,38,30,255");
  });
  seen.painted = map.getContext("2d").getImageData(map.width * 0.6, map.height * 0.8, 1, 1).data[3] === 255;
  seen.hovered = [nameAt(0.6, 0.8), nameAt(0.6, 0.1)];
  pointer("pointerdown", 0.5, 0.05);
  pointer("pointerup", 0.7, 0.15);
  seen.zoomed = nameAt(0.6, 0.8);
  map.dispatchEvent(new MouseEvent("dblclick"));
  seen.reset = nameAt(0.6, 0.8);
  const escaped = JSON.stringify(seen).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e");
  document.body.textContent = `SEEN${escaped}SEEN`;
}
